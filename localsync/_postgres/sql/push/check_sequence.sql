PERFORM FROM {sequence} AS s
WHERE {part} BETWEEN {lowest} AND {highest}
    AND ({part} {beyond} s.last_value OR ({part} = s.last_value AND NOT s.is_called));
IF FOUND THEN
    verdict := 'unissued';
    RAISE SQLSTATE 'LS001';
END IF;
