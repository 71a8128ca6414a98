UPDATE {table} AS t SET {assignments} WHERE {has_key} RETURNING {in_scope} INTO is_inside;
IF FOUND AND is_inside IS NOT TRUE THEN
    verdict := 'outside';
END IF;
