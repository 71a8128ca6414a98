-- An UPDATE alone finds no row both when a policy forbids it and when a trigger skips it.
PERFORM FROM {table} AS t WHERE {has_key} AND {in_scope} FOR NO KEY UPDATE;
IF FOUND THEN
    {if_locked}
ELSIF EXISTS (SELECT FROM {table} AS t WHERE {has_key} AND {in_scope}) THEN
    verdict := 'withheld';
ELSE
    {if_absent}
END IF;
