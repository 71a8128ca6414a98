UPDATE {table} AS t SET {assignments} WHERE {has_key} AND {in_scope}
RETURNING {in_scope}
