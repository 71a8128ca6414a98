{lock_and_compare}
IF NOT FOUND THEN
    -- A policy may let the row be deleted, and not be locked.
    {compare}
    IF NOT FOUND THEN
        verdict := {if_absent};
    ELSIF NOT row_security_active({oid}::oid) THEN
        verdict := 'withheld';
    END IF;
END IF;
IF true = ANY (differs) THEN
    verdict := 'conflict';
END IF;
