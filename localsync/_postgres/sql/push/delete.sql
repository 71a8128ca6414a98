DELETE FROM {table} AS t WHERE {has_key} AND {in_scope};
IF NOT FOUND THEN
    -- With no policy to forbid it, a row that stays was kept by a trigger, as in a soft delete.
    SELECT {in_scope} INTO is_inside FROM {table} AS t WHERE {has_key};
    IF FOUND AND is_inside IS NOT TRUE THEN
        verdict := 'gone';
    ELSIF FOUND AND row_security_active({oid}::oid) THEN
        verdict := 'withheld';
    END IF;
END IF;
