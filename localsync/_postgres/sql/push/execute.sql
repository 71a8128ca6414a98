EXECUTE {text} INTO {into} USING {parameters};
GET DIAGNOSTICS row_total = ROW_COUNT;
found := row_total > 0;  -- which EXECUTE leaves as it was
