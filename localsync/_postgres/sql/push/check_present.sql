SELECT ARRAY[{differences}]::boolean[] INTO differs
FROM {table} AS t WHERE {has_key} AND {in_scope} FOR NO KEY UPDATE;
IF NOT FOUND THEN
    -- A policy may let the row be deleted, and not be locked.
    SELECT ARRAY[{differences}]::boolean[] INTO differs
    FROM {table} AS t WHERE {has_key} AND {in_scope};
    IF NOT FOUND THEN
        verdict := {if_absent};
    ELSIF NOT row_security_active({oid}::oid) THEN
        verdict := 'withheld';
    END IF;
END IF;
IF true = ANY (differs) THEN
    verdict := 'conflict';
END IF;
