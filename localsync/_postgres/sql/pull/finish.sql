-- Whether one of the tables with the sources $1, or a partition, was rewritten after this
-- transaction's snapshot was taken. TRUNCATE and ALTER TABLE make it look empty to such a snapshot.
-- And the marks of the writers $2.
SELECT
    EXISTS (
        SELECT FROM pg_class
        WHERE relkind = 'r'
            AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid)
            AND oid = ANY (ARRAY(
                SELECT tgrelid FROM pg_trigger
                WHERE tgname = ANY (ARRAY(SELECT ('localsync_rows_' || unnest($1::int4[]))::name))
            ))
    ),
    (SELECT json_object_agg(writer, number) FROM localsync.writers WHERE writer = ANY ($2::uuid[]))
