-- A serializable read of the log could make the backend's own transactions fail in our trigger.
BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;
SELECT {settings};

-- The sources and scopes that were logged since a snapshot, each with its oldest and its newest
-- transaction; the snapshot now; and a text that changes with the epoch, or with an installed
-- table's options, columns, triggers or policies.
WITH spans (low, high) AS (
    SELECT pg_snapshot_xmax({since}::pg_snapshot), pg_snapshot_xmax(pg_current_snapshot())
    UNION ALL
    -- One that is still open is passed over, as its entries may be many.
    SELECT xid, (xid::text::numeric + 1)::text::xid8
    FROM pg_snapshot_xip({since}::pg_snapshot) AS xid
    WHERE pg_visible_in_snapshot(xid, pg_current_snapshot())
), logged AS (
    SELECT source, entry.scope, min(entry.xid) AS oldest, max(entry.xid) AS newest
    FROM localsync.tables, unnest(ARRAY[source, -source]) AS signed (either), spans, LATERAL (
        -- A null is for a change to every row. One row that is in no scope must not pass for that.
        SELECT CASE WHEN either > 0 THEN coalesce(scope, '') END AS scope, xid::text::int8 AS xid
        FROM localsync.log
        WHERE log.source = either AND xid >= low AND xid < high
        ORDER BY log.xid
        OFFSET 0
    ) AS entry
    GROUP BY source, entry.scope
)
SELECT
    (SELECT coalesce(json_agg(json_build_array(source, scope, oldest, newest)), '[]') FROM logged),
    pg_current_snapshot()::text,
    md5(concat(
        ARRAY(SELECT token FROM localsync.epochs ORDER BY token),
        ARRAY(
            SELECT concat_ws(
                ' ',
                tables.xmin,
                ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = rel.oid ORDER BY attnum),
                ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = rel.oid ORDER BY oid),
                ARRAY(SELECT xmin FROM pg_policy WHERE polrelid = rel.oid ORDER BY oid)
            )
            FROM localsync.tables, LATERAL (
                SELECT oid FROM pg_class
                WHERE relname = tables.name::name
                    AND relnamespace
                        = (SELECT oid FROM pg_namespace WHERE nspname = tables.schema::name)
                LIMIT 1
            ) AS rel
            ORDER BY source
        )
    ));
COMMIT
