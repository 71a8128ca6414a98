
DECLARE
    old_key text[];
    new_key text[];
    old_scope text;
    new_scope text;
BEGIN
    IF TG_OP <> 'TRUNCATE' THEN
        BEGIN
            old_key := {old_key};
            new_key := {new_key};
            old_scope := {old_scope};
            new_scope := {new_scope};
        EXCEPTION WHEN OTHERS THEN
            -- A migration has changed one of those columns, and the backend's write must not fail.
            -- If it only has another type, this session's plans are stale, and a fresh one will do.
            BEGIN
                EXECUTE {query} INTO old_key, new_key, old_scope, new_scope USING OLD, NEW;
            EXCEPTION WHEN OTHERS THEN
                new_key := NULL;
            END;
        END;
    END IF;

    IF new_key IS NULL THEN
        INSERT INTO localsync.log (source) VALUES (-{source});
        RETURN NULL;
    END IF;
    IF TG_OP <> 'INSERT' THEN
        INSERT INTO localsync.log (source, scope, key)
        VALUES ({source}, {prefix} || left(old_scope, {longest}), old_key);
    END IF;
    IF TG_OP <> 'DELETE' AND (new_key <> old_key OR new_scope IS DISTINCT FROM old_scope) THEN
        INSERT INTO localsync.log (source, scope, key)
        VALUES ({source}, {prefix} || left(new_scope, {longest}), new_key);
    END IF;
    RETURN NULL;
END
