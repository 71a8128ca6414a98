INSERT INTO {table} AS t ({columns}) OVERRIDING SYSTEM VALUE VALUES ({values})
RETURNING {in_scope} INTO is_inside;
IF FOUND AND is_inside IS NOT TRUE THEN
    verdict := 'outside';
END IF;
