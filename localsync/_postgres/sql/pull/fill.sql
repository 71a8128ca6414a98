-- Some measured rows, up to the one that fills the room. A WITH query is run only as far as it is
-- read, so the rest are not measured. With a WHERE in place of the LIMIT, every page of large rows
-- would unpack thousands that it does not send.
WITH measured ({names}, place, filled) AS MATERIALIZED (
{rows}
)
SELECT {names}, filled
FROM measured
LIMIT (SELECT place FROM measured WHERE filled >= {room} LIMIT 1)
