-- The row of each key, or nulls if none is in sight, with its place and the bytes so far.
SELECT
    {columns},
    wanted.number,
    sum(CASE WHEN {first_of_key} IS NULL THEN 0 ELSE {size} END)
        OVER (ORDER BY wanted.number ROWS UNBOUNDED PRECEDING)
FROM unnest({keys}) WITH ORDINALITY AS wanted ({parts}, number)
LEFT JOIN LATERAL (
    SELECT {stored} FROM {table} AS t WHERE {has_key} AND {in_scope} LIMIT 1
) AS t ON true
