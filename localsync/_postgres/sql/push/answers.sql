-- Whether each mutation, of the writers $1 with the numbers $2, is decided, and its refusal.
-- The commits that decided them did not wait for the disk. This one writes, and so does wait: none
-- is answered that a crash could lose, not even one that an earlier push decided.
WITH rewritten AS (
    UPDATE localsync.writers SET number = number WHERE writer = ($1::uuid[])[1]
)
SELECT
    sent.number <= (SELECT number FROM localsync.writers WHERE writer = sent.writer),
    (SELECT refusal FROM localsync.refusals WHERE writer = sent.writer AND number = sent.number)
FROM unnest($1::uuid[], $2::int8[]) WITH ORDINALITY AS sent (writer, number, place)
ORDER BY place
