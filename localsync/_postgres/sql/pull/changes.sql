-- Up to $8 entries of the log, from the streams with the sources $1 and the scopes $2, and in the
-- spans of transaction ids from $3 to $4. In the first stream, only those past ($5, $6), if $7.
SELECT stream.number, entry.xid::text, entry.id, entry.key
FROM unnest($1::int4[], $2::text[]) WITH ORDINALITY AS stream (source, scope, number)
CROSS JOIN LATERAL (
    SELECT found.*
    FROM (
        SELECT
            number,
            CASE WHEN resumes THEN $5::xid8 ELSE low END AS xid,
            CASE WHEN resumes THEN $6::int8 ELSE 0 END AS id,
            high
        FROM unnest($3::xid8[], $4::xid8[]) WITH ORDINALITY AS given (low, high, number),
            LATERAL (SELECT $7 AND stream.number = 1 AND low <= $5::xid8) AS start (resumes)
    ) AS span
    CROSS JOIN LATERAL (
        (
            SELECT xid, id, key FROM localsync.log
            WHERE scope = stream.scope AND (xid, id) > (span.xid, span.id) AND xid < span.high
            ORDER BY xid, id
            LIMIT $8
        )
        UNION ALL
        (
            SELECT xid, id, key FROM localsync.log
            WHERE stream.scope IS NULL
                AND source = stream.source AND (xid, id) > (span.xid, span.id) AND xid < span.high
            ORDER BY xid, id
            LIMIT $8
        )
    ) AS found
    ORDER BY span.number, found.xid, found.id
    LIMIT $8
) AS entry
ORDER BY stream.number, entry.xid, entry.id
LIMIT $8
