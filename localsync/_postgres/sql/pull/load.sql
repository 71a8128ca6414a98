-- The next rows in the order of their keys, each with its place and the bytes so far.
SELECT {columns}, row_number() OVER so_far, sum({size}) OVER so_far
FROM (
    SELECT {stored}
    FROM {table} AS t
    WHERE {in_scope} AND {is_past}
    ORDER BY {key}
    LIMIT {most_rows}
) AS t
WINDOW so_far AS (ORDER BY {key} ROWS UNBOUNDED PRECEDING)
