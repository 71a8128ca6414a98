SELECT ARRAY[{differences}]::boolean[] FROM {table} AS t WHERE {has_key} AND {in_scope}
