-- A new partition gets the trigger for rows by itself, if its maker may use the function, but not
-- the one for TRUNCATE.
DO $$
DECLARE
    root constant regclass := (
        SELECT format('%I.%I', schema, name) FROM localsync.tables WHERE source = {source}
    );
    member regclass;
BEGIN
    EXECUTE format(
        'GRANT EXECUTE ON FUNCTION localsync.log_{source}() TO %s',
        (SELECT relowner::regrole FROM pg_class WHERE oid = root)
    );
    FOR member IN
        SELECT oid FROM pg_class
        WHERE oid IN (SELECT relid FROM pg_partition_tree(root) UNION SELECT root)
            AND relkind <> 'f'
            AND NOT EXISTS (
                SELECT FROM pg_trigger
                WHERE tgrelid = pg_class.oid
                    AND tgname = 'localsync_truncate_{source}'
                    AND tgenabled = 'A'
            )
    LOOP
        EXECUTE format(
            'DROP TRIGGER IF EXISTS localsync_truncate_{source} ON %1$s;
            CREATE TRIGGER localsync_truncate_{source} AFTER TRUNCATE ON %1$s
            EXECUTE FUNCTION localsync.log_{source}();
            ALTER TABLE ONLY %1$s ENABLE ALWAYS TRIGGER localsync_truncate_{source}',
            member
        );
    END LOOP;
END
$$;
