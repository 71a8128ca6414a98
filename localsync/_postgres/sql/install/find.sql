-- The schema in which the search path finds the table $1.
SELECT nspname::text
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE pg_class.oid = to_regclass(quote_ident($1))
