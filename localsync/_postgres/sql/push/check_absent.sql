PERFORM FROM {table} AS t WHERE {has_key};
IF FOUND THEN
    verdict := 'exists';
END IF;
