-- Only our triggers go by CASCADE, so anything of the user's that is in the way is an error.
DO $$
DECLARE
    logger regprocedure;
BEGIN
    FOR logger IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = 'localsync'::regnamespace AND proname ~ '^log_[0-9]+$'
    LOOP
        EXECUTE format('DROP FUNCTION %s CASCADE', logger);
    END LOOP;
END
$$;
DROP FUNCTION localsync.describe, localsync.tidy;
DROP VIEW localsync.here;
DROP TABLE
    localsync.state, localsync.tables, localsync.log, localsync.writers, localsync.refusals,
    localsync.epochs;
DROP SCHEMA localsync;
