UPDATE {table} AS t SET {assignments} WHERE {has_key} AND {in_scope}
RETURNING {in_scope} INTO is_inside;
IF FOUND AND is_inside IS NOT TRUE THEN
    verdict := 'outside';
END IF;
