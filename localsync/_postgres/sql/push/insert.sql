INSERT INTO {table} AS t ({columns}) OVERRIDING SYSTEM VALUE VALUES ({values})
RETURNING {in_scope}
