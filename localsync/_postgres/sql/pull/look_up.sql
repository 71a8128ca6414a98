-- The row of each key, or nulls if none is in sight, with the bytes so far, until those pass
-- the room.
SELECT {names}, filled
FROM (
    SELECT
        found.*,
        wanted.number,
        sum(coalesce(size, 0)) OVER (ORDER BY wanted.number ROWS UNBOUNDED PRECEDING) AS filled
    FROM unnest({keys}) WITH ORDINALITY AS wanted ({parts}, number)
    LEFT JOIN LATERAL (
        SELECT {columns}, {size} FROM {table} AS t WHERE {has_key} AND {in_scope} LIMIT 1
    ) AS found ({names}, size) ON true
) AS measured
WHERE filled - coalesce(size, 0) < {room}
ORDER BY number
