-- The tables with the schemas $1, the names $2 and the sources $3. It takes no lock on them.
-- Subqueries stand where joins might, so that each is one look in an index of the catalog.
SELECT wanted.schema, wanted.name, json_build_object(
    'oid', rel.oid::int8,
    'is_table', rel.relkind = 'p' OR (
        rel.relkind = 'r' AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = rel.oid)
    ),
    'columns', (
        SELECT coalesce(json_agg(described ORDER BY number), '[]')
        FROM (
            SELECT
                att.attname AS name,
                att.attnum AS number,
                (SELECT nspname FROM pg_namespace WHERE oid = base.typnamespace) AS type_schema,
                base.typname AS type_name,
                base.modifier AS type_modifier,
                format_type(base.oid, base.modifier) AS stored_type,
                base.is_array,
                base.is_not_null,
                att.atthasdef OR att.attidentity <> '' OR base.has_default AS has_default,
                att.attgenerated <> '' AS is_generated,
                att.attgenerated = 'v' AS is_virtual,
                att.attidentity = 'a' AS is_always_identity,
                (SELECT collisdeterministic FROM pg_collation WHERE oid = att.attcollation)
                    IS NOT FALSE AS has_exact_collation,
                (
                    SELECT json_build_object(
                        'schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace),
                        'name', relname,
                        'counts_up', seqincrement > 0,
                        'lowest', seqmin,
                        'highest', seqmax
                    )
                    FROM pg_class JOIN pg_sequence ON seqrelid = oid
                    WHERE oid = ANY (ARRAY(
                        -- An identity column owns its sequence, and a default depends on one. That
                        -- counts only if the default is no more than its next number.
                        SELECT objid
                        FROM pg_depend
                        WHERE (refclassid, refobjid, refobjsubid, classid, deptype)
                            = ('pg_class'::regclass, rel.oid, att.attnum, 'pg_class'::regclass, 'i')
                        UNION ALL
                        SELECT refobjid
                        FROM pg_depend
                        WHERE classid = 'pg_attrdef'::regclass
                            AND refclassid = 'pg_class'::regclass
                            AND objid = (
                                SELECT oid FROM pg_attrdef
                                WHERE adrelid = rel.oid AND adnum = att.attnum
                                    AND CASE WHEN adrelid = rel.oid AND adnum = att.attnum
                                            AND att.attgenerated = ''
                                        THEN pg_get_expr(adbin, 0)
                                            ~ '^[(]?nextval[(].*::regclass[)]([)]::[a-z ]+)?$'
                                    END
                            )
                    ))
                    LIMIT 1
                ) AS sequence
            FROM pg_attribute AS att, LATERAL (
                -- Look through domains, and through one array, to the type of the values.
                WITH RECURSIVE chain AS (
                    SELECT
                        0 AS depth, oid, typnamespace, typname, typtype, typbasetype, typtypmod,
                        typelem, typlen, att.atttypmod AS modifier, false AS is_array,
                        att.attnotnull OR typnotnull AS is_not_null,
                        typdefaultbin IS NOT NULL AS has_default
                    FROM pg_type
                    WHERE oid = att.atttypid
                    UNION ALL
                    SELECT
                        depth + 1, within.oid, within.typnamespace, within.typname, within.typtype,
                        within.typbasetype, within.typtypmod, within.typelem, within.typlen,
                        greatest(modifier, chain.typtypmod), is_array OR chain.typtype <> 'd',
                        is_not_null OR (within.typnotnull AND chain.typtype = 'd' AND NOT is_array),
                        has_default
                    FROM chain, LATERAL (
                        SELECT * FROM pg_type
                        WHERE oid = CASE
                            WHEN chain.typtype = 'd' THEN chain.typbasetype
                            WHEN chain.typlen = -1 AND NOT is_array THEN chain.typelem
                        END
                        LIMIT 1
                    ) AS within
                )
                SELECT * FROM chain ORDER BY depth DESC LIMIT 1
            ) AS base
            WHERE att.attrelid = rel.oid AND att.attnum > 0 AND NOT att.attisdropped
        ) AS described
    ),
    'key', ARRAY(
        SELECT (SELECT attname FROM pg_attribute WHERE attrelid = rel.oid AND attnum = part)
        FROM unnest((SELECT conkey FROM pg_constraint WHERE conrelid = rel.oid AND contype = 'p'))
            WITH ORDINALITY AS parts (part, place)
        ORDER BY place
    ),
    'key_constraints', ARRAY(
        WITH RECURSIVE family AS (
            SELECT rel.oid AS member
            UNION ALL
            SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = member))
            FROM family
        )
        SELECT json_build_array(
            (SELECT nspname FROM pg_namespace WHERE oid = connamespace), conname
        )
        FROM pg_constraint
        WHERE contype = 'p' AND conrelid = ANY (ARRAY(SELECT member FROM family))
    ),
    'policies', CASE WHEN row_security_active(rel.oid) THEN concat(
        current_user,
        ARRAY(SELECT concat(oid, '.', xmin) FROM pg_policy WHERE polrelid = rel.oid ORDER BY oid)
    ) END,
    'trigger_states', ARRAY(
        SELECT tgenabled FROM pg_trigger WHERE tgname = ('localsync_rows_' || wanted.source)::name
    ),
    -- A partition's trigger that was disabled and enabled again is no longer enabled (A)lways.
    'trigger_version', ours.version || ARRAY(
        SELECT concat(oid, '.', xmin) FROM pg_trigger
        WHERE tgname = ('localsync_rows_' || wanted.source)::name AND tgenabled <> 'A'
        ORDER BY oid
    )::text,
    'trigger_code', ours.code
)
FROM unnest($1::text[], $2::text[], $3::int4[]) AS wanted (schema, name, source)
CROSS JOIN LATERAL (
    SELECT oid, relkind
    FROM pg_class
    WHERE relname = wanted.name::name
        AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = wanted.schema::name)
    LIMIT 1
) AS rel
LEFT JOIN LATERAL (
    SELECT
        concat(oid, '.', xmin) AS version,
        (SELECT prosrc FROM pg_proc WHERE oid = tgfoid) AS code
    FROM pg_trigger
    WHERE tgrelid = rel.oid AND tgname = ('localsync_rows_' || wanted.source)::name
    LIMIT 1
) AS ours ON true
