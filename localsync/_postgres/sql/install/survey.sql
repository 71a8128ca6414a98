-- Whether localsync is installed, whether its schema's name is taken by something else, and what
-- the server is like.
WITH contents AS (SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('localsync'))
SELECT
    EXISTS (SELECT FROM contents WHERE relname = 'log_by_scope'),
    EXISTS (SELECT FROM contents),
    current_setting('server_version_num')::int4,
    current_setting('server_encoding')
