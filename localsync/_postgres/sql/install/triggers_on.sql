-- The triggers of the table $2 in the schema $1, but for those that a partition has from its parent.
SELECT tgname::text
FROM pg_trigger
JOIN pg_class ON pg_class.oid = tgrelid
JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE nspname = $1::text::name AND relname = $2::text::name AND tgparentid = 0
