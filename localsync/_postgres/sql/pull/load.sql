-- The next rows in the order of their keys, with the bytes so far, until those pass the room.
SELECT {names}, filled
FROM (
    SELECT *, sum(size) OVER (ORDER BY {key_names} ROWS UNBOUNDED PRECEDING) AS filled
    FROM (
        SELECT {columns}, {size}
        FROM {table} AS t
        WHERE {in_scope} AND {is_past}
        ORDER BY {key}
        LIMIT {most_rows}
    ) AS next ({names}, size)
) AS measured
WHERE filled - size < {room}
ORDER BY {key_names}
