DO $$
BEGIN
    -- CREATE SCHEMA IF NOT EXISTS would need the right to create it even so.
    IF to_regnamespace('localsync') IS NULL THEN
        CREATE SCHEMA localsync;
    END IF;
END
$$;

CREATE TABLE IF NOT EXISTS localsync.state (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    format integer NOT NULL DEFAULT {format},
    keep interval NOT NULL DEFAULT '30 days',
    next_trim timestamptz NOT NULL DEFAULT '-infinity',
    horizon xid8 NOT NULL DEFAULT '0'  -- the highest transaction id that has been trimmed
);
INSERT INTO localsync.state DEFAULT VALUES ON CONFLICT DO NOTHING;

CREATE TABLE IF NOT EXISTS localsync.tables (
    source integer PRIMARY KEY,  -- its number in the log
    schema text NOT NULL,
    name text NOT NULL,
    store text NOT NULL UNIQUE,
    key text[] NOT NULL,
    scope_name text,
    scope_column text,
    pull boolean NOT NULL,
    allow text[],
    columns text[],
    writable text[]
);

-- Which rows each transaction changed. It has no values, since the order of transaction ids is not
-- that of the writes. An entry with its table's source negated, and no key, says "all rows".
CREATE TABLE IF NOT EXISTS localsync.log (
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    id bigint GENERATED ALWAYS AS IDENTITY (CACHE 64),
    at timestamptz NOT NULL DEFAULT now(),
    source integer NOT NULL,
    scope text COLLATE "C",  -- 'source:value', so that a scope's query has only one index to choose
    key text[]
);
CREATE INDEX IF NOT EXISTS log_by_source ON localsync.log (source, xid, id);
CREATE INDEX IF NOT EXISTS log_by_scope ON localsync.log (scope, xid, id) WHERE scope IS NOT NULL;
ALTER TABLE localsync.log REPLICA IDENTITY FULL;  -- or a publication of all tables forbids trimming

-- The highest number that is decided for each writer. Writers are secrets, so these are hashes.
CREATE TABLE IF NOT EXISTS localsync.writers (
    writer uuid PRIMARY KEY,
    number bigint NOT NULL
);

-- Any other mutation up to its writer's number was accepted.
CREATE TABLE IF NOT EXISTS localsync.refusals (
    writer uuid,
    number bigint,
    refusal bytea NOT NULL,
    PRIMARY KEY (writer, number)
);

-- A cursor is made of transaction ids, and a server that has lost history gives those out again.
-- So a cursor also has a token, which is good only while it is here. Being unlogged, this table is
-- empty after a crash, a failover or a physical restore. A dump brings its rows to another place.
-- Each start of the server adds a token, which a copy of its files from before will lack.
CREATE UNLOGGED TABLE IF NOT EXISTS localsync.epochs (
    token uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    place text NOT NULL,
    started timestamptz NOT NULL DEFAULT pg_postmaster_start_time()
);

CREATE OR REPLACE VIEW localsync.here AS
SELECT concat_ws('/', system_identifier, pg_database.oid, 'localsync.epochs'::regclass::oid)
    AS place
FROM pg_control_system(), pg_database
WHERE datname = current_database();

-- Every call of a remote begins with this query, whose planning takes longer than all the rest. A
-- function keeps its plan, behind a pooler too.
CREATE OR REPLACE FUNCTION localsync.describe(text[], text[], integer[])
RETURNS TABLE (table_schema text, table_name text, facts json)
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
AS $$
BEGIN
RETURN QUERY
{describe};
END
$$;

-- Makes a token if there is none for this run of the server, and trims the log if that is due.
CREATE OR REPLACE FUNCTION localsync.tidy() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch constant integer := 20000;
    this_place constant text := (SELECT place FROM localsync.here);
    oldest_open constant xid8 := pg_snapshot_xmin(pg_current_snapshot());
    give_up_at constant timestamptz := clock_timestamp() + interval '2 seconds';
    kept interval;
    each_source integer;
    first_young xid8;
    highest xid8;
    trimmed integer;
BEGIN
    IF NOT EXISTS (
        SELECT FROM localsync.epochs
        WHERE place = this_place AND started = pg_postmaster_start_time()
    ) THEN
        PERFORM FROM localsync.state FOR UPDATE;
        DELETE FROM localsync.epochs
        WHERE place <> this_place
            OR token IN (SELECT token FROM localsync.epochs ORDER BY started DESC OFFSET 100);
        IF NOT EXISTS (SELECT FROM localsync.epochs) THEN
            -- Entries from another server's future would never be trimmed. TRUNCATE would make the
            -- backend's triggers wait.
            DELETE FROM localsync.log WHERE xid >= pg_snapshot_xmax(pg_current_snapshot());
            UPDATE localsync.state SET horizon = '0';
        END IF;
        INSERT INTO localsync.epochs (place)
        SELECT this_place
        WHERE NOT EXISTS (SELECT FROM localsync.epochs WHERE started = pg_postmaster_start_time());
    END IF;

    SELECT keep INTO kept FROM localsync.state WHERE next_trim <= now() FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    each_source := (SELECT min(source) FROM localsync.log);
    WHILE each_source IS NOT NULL LOOP
        IF clock_timestamp() > give_up_at THEN
            RETURN;  -- it stays due
        END IF;

        SELECT xid INTO first_young
        FROM (SELECT xid, at FROM localsync.log WHERE source = each_source ORDER BY xid LIMIT batch)
            AS oldest
        WHERE now() - at < kept AND xid < oldest_open
        LIMIT 1;

        -- Nothing past an open transaction goes, or even a new cursor would be behind the horizon.
        WITH gone AS (
            DELETE FROM localsync.log
            WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM localsync.log
                WHERE source = each_source AND xid < coalesce(first_young, oldest_open)
                ORDER BY xid
                LIMIT batch
            ))
            RETURNING xid
        )
        SELECT count(*), (SELECT xid FROM gone ORDER BY xid DESC LIMIT 1) INTO trimmed, highest
        FROM gone;
        UPDATE localsync.state SET horizon = highest WHERE horizon < highest;

        IF trimmed < batch THEN
            each_source := (SELECT min(source) FROM localsync.log WHERE source > each_source);
        END IF;
    END LOOP;
    UPDATE localsync.state SET next_trim = now() + least(kept / 10, interval '1 minute');
END
$$;

REVOKE ALL ON SCHEMA localsync FROM PUBLIC;
REVOKE ALL ON ALL TABLES IN SCHEMA localsync FROM PUBLIC;
REVOKE ALL ON ALL SEQUENCES IN SCHEMA localsync FROM PUBLIC;
REVOKE ALL ON FUNCTION localsync.describe, localsync.tidy FROM PUBLIC;
