
DECLARE
    old_key text[];
    new_key text[];
    old_scope text;
    new_scope text;
BEGIN
    IF TG_OP <> 'TRUNCATE' THEN
        BEGIN
            old_key := ARRAY[{old_key}];
            new_key := ARRAY[{new_key}];
            old_scope := {old_scope};
            new_scope := {new_scope};
        EXCEPTION WHEN OTHERS THEN
            -- A migration has changed one of those columns, and the backend's write must not fail.
            -- This way is slower, but needs no column to exist or to keep its type.
            old_key := ARRAY[{old_key_by_name}];
            new_key := ARRAY[{new_key_by_name}];
            old_scope := {old_scope_by_name};
            new_scope := {new_scope_by_name};
            IF NOT coalesce(to_jsonb(NEW), to_jsonb(OLD)) ?& {names}::text[] THEN
                new_key := NULL;
            END IF;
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
