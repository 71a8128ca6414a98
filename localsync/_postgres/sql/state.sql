-- The schema localsync as of this transaction's snapshot, with the stores $1, or all if it is null.
WITH epochs AS (
    SELECT token::text, started
    FROM localsync.epochs
    WHERE place = (SELECT place FROM localsync.here)
)
SELECT
    format,
    pg_current_snapshot()::text,
    (SELECT token FROM epochs WHERE started = pg_postmaster_start_time()),
    ARRAY(SELECT token FROM epochs),
    horizon::text,
    next_trim <= now(),
    (
        SELECT coalesce(json_agg(tables), '[]')
        FROM localsync.tables
        WHERE $1::text[] IS NULL OR store = ANY ($1::text[])
    )
FROM localsync.state
