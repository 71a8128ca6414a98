-- Those of the sources $1 in which every row changed, in the spans from $2 to $3.
SELECT DISTINCT wanted.source
FROM unnest($1::int4[]) AS wanted (source), unnest($2::xid8[], $3::xid8[]) AS span (low, high)
CROSS JOIN LATERAL (
    SELECT FROM localsync.log
    WHERE source = -wanted.source AND xid >= span.low AND xid < span.high
    ORDER BY xid
    LIMIT 1
) AS entry
