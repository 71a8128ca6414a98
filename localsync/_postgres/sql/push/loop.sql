#variable_conflict use_variable
-- Decides mutations in order, each in a transaction of its own, and stops at the first that fails.
-- A block returns nothing, so it says where it stopped in a notice, whose code is LS000. The error
-- LS001 only leaves a mutation's block, to roll it back, once a step has set a verdict.
DECLARE
    batch constant jsonb := {batch};
    give_up_at constant timestamptz := clock_timestamp() + make_interval(secs => {seconds});
    decided integer := 0;
    mutation jsonb;
    steps jsonb;
    step jsonb;
    step_number integer;
    verdict text;
    differs boolean[];
    is_inside boolean;
    ignored text[];
    parsed record;
    writer uuid;
    number int8;
BEGIN
    -- Commits here do not wait for the disk, so a crash since the last loop may have undone some.
    -- Moving a mark past those would make them pass for accepted.
    writer := {previous_writer};
    number := {previous_number};
    IF writer IS NOT NULL AND NOT EXISTS (
        SELECT FROM localsync.writers AS w WHERE w.writer = writer AND w.number >= number
    ) THEN
        RAISE transaction_resolution_unknown USING MESSAGE = 'it restarted in the middle of a push';
    END IF;

    WHILE decided < jsonb_array_length(batch) LOOP
        mutation := batch -> decided;
        writer := mutation ->> 'writer';
        number := mutation ->> 'number';
        steps := mutation -> 'steps';
        step_number := NULL;
        BEGIN
            ignored := ARRAY[{settings}];  -- quicker than PERFORM, which runs a query

            -- This locks the mark too: the loop of an earlier try may have outlived its machine.
            INSERT INTO localsync.writers AS w VALUES (writer, number)
            ON CONFLICT ON CONSTRAINT writers_pkey DO UPDATE SET number = excluded.number
            WHERE w.number < excluded.number;

            IF FOUND AND mutation ? 'refusal' THEN
                INSERT INTO localsync.refusals
                VALUES (writer, number, decode(mutation ->> 'refusal', 'hex'));
            ELSIF FOUND THEN
                step_number := 0;
                WHILE step_number < jsonb_array_length(steps) LOOP
                    step := steps -> step_number;
                    CASE (step ->> 0)::integer
                        WHEN -1 THEN NULL;
                        {shapes}
                    END CASE;
                    IF verdict IS NOT NULL THEN
                        RAISE SQLSTATE 'LS001';
                    END IF;
                    step_number := step_number + 1;
                END LOOP;
                SET CONSTRAINTS ALL IMMEDIATE;  -- or a deferred one would fail outside this block
            END IF;
        EXCEPTION WHEN OTHERS OR assert_failure OR query_canceled THEN
            RAISE INFO USING
                ERRCODE = 'LS000',
                MESSAGE = json_build_array(decided, step_number, verdict, differs);
            IF verdict IS NULL THEN
                RAISE;
            END IF;
            RETURN;
        END;
        COMMIT;
        decided := decided + 1;
        EXIT WHEN clock_timestamp() > give_up_at;
    END LOOP;
    RAISE INFO USING ERRCODE = 'LS000', MESSAGE = json_build_array(decided);
END
