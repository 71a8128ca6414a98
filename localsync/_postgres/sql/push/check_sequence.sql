PERFORM FROM {sequence} AS s
WHERE {part}::int8 {beyond} s.last_value OR ({part}::int8 = s.last_value AND NOT s.is_called);
IF FOUND THEN
    verdict := 'unissued';
    RAISE SQLSTATE 'LS001';
END IF;
