
BEGIN
    IF EXISTS (
        SELECT FROM localsync.tables
        WHERE (source = {source} OR store = {store})
            AND ({columns}) IS DISTINCT FROM ({values})
    ) THEN
        RAISE EXCEPTION USING MESSAGE = {message};
    END IF;
END
