-- Describes each table of `wanted (name, position)`, as the JSON of `Described`, or null if there is no such table.
-- It takes no lock on a user's table, so it does not wait for an open transaction.
SELECT json_agg(described.json ORDER BY wanted.position) FROM wanted LEFT JOIN LATERAL (
    SELECT c.*, n.nspname
    FROM parse_ident(wanted.name) parts, pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = parts[cardinality(parts)]::name
        AND CASE cardinality(parts) WHEN 1 THEN pg_table_is_visible(c.oid) WHEN 2 THEN n.nspname = parts[1]::name END
) root ON true LEFT JOIN LATERAL (
    WITH RECURSIVE tree (oid, attached) AS (
        SELECT root.oid, ''
        UNION ALL
        SELECT inhrelid, concat(attached, '/', i.xmin) FROM tree JOIN pg_inherits i ON inhparent = tree.oid
    ), members AS (
        SELECT c.oid, c.relkind, c.relfilenode, c.relpersistence, c.relreplident, tree.attached,
            format('%I.%I', n.nspname, c.relname) AS name, index.columns, index.indimmediate
        FROM tree JOIN pg_class c ON c.oid = tree.oid JOIN pg_namespace n ON n.oid = c.relnamespace
        -- The index of its replica identity, or else its primary key.
        LEFT JOIN LATERAL (
            SELECT indimmediate, ARRAY(
                SELECT attname FROM unnest(indkey) WITH ORDINALITY k (number, position)
                JOIN pg_attribute ON attrelid = c.oid AND attnum = number
                WHERE position <= indnkeyatts ORDER BY position
            ) AS columns, indisreplident
            FROM pg_index WHERE indrelid = c.oid AND indisvalid AND (indisprimary OR indisreplident)
            ORDER BY indisreplident DESC LIMIT 1
        ) index ON true
    ), columns AS (
        SELECT a.*, a.xmin::text AS version, base.*,
            -- Generated columns are in the log from version 18 on, and only the stored ones.
            attgenerated = '' OR attgenerated = 's' AND current_setting('server_version_num')::int >= 180000 AS is_sent
        FROM pg_attribute a, LATERAL (
            -- Looks through domains and arrays.
            WITH RECURSIVE step (base, base_modifier, depth, dimensions, steps) AS (
                SELECT a.atttypid, a.atttypmod, 0, a.attndims::int, 0
                UNION ALL
                SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                    CASE typtype WHEN 'd' THEN typtypmod ELSE base_modifier END,
                    CASE typtype WHEN 'd' THEN depth ELSE depth + greatest(dimensions, 1) END,
                    typndims, steps + 1
                FROM step JOIN pg_type t ON t.oid = base
                WHERE typtype = 'd' OR typoutput = 'array_out'::regproc AND typdelim = ','
            )
            SELECT * FROM step ORDER BY steps DESC LIMIT 1
        ) base
        WHERE attrelid = root.oid AND attnum > 0 AND NOT attisdropped
    )
    SELECT json_build_object(
        'name', format('%I.%I', root.nspname, root.relname),
        'schema', quote_ident(root.nspname),
        'kind', root.relkind,
        'owner', quote_ident(pg_get_userbyid(root.relowner)),
        'is_owned', pg_has_role(root.relowner, 'USAGE'),
        'may_use_schema', has_schema_privilege(root.relnamespace, 'USAGE'),
        'may_select', NOT EXISTS (SELECT FROM columns WHERE is_sent AND NOT has_column_privilege(root.oid, attnum, 'SELECT')),
        'hides_rows', row_security_active(root.oid),
        'has_deferrable_key', EXISTS (SELECT FROM members WHERE oid = root.oid AND NOT indimmediate),
        'generated', ARRAY(SELECT attname FROM columns WHERE NOT is_sent ORDER BY attnum),
        'filled', ARRAY(
            SELECT DISTINCT attname FROM tree JOIN pg_attribute ON attrelid = tree.oid WHERE atthasmissing ORDER BY 1
        ),
        'leaves', ARRAY(
            SELECT json_build_object(
                'name', name, 'is_logged', relpersistence = 'p', 'is_foreign', relkind = 'f', 'is_full', relreplident = 'f',
                'identity', CASE WHEN indimmediate AND (relreplident = 'd' OR relreplident = 'i' AND EXISTS (
                    SELECT FROM pg_index WHERE indrelid = members.oid AND indisreplident
                )) THEN columns ELSE '{}' END
            )
            FROM members WHERE relkind <> 'p' ORDER BY oid
        ),
        'shape', json_build_object(
            'oid', root.oid::int8,
            'storage', root.relfilenode::int8,
            'last_column', root.relnatts,
            'key', coalesce((SELECT columns FROM members WHERE oid = root.oid), '{}'),
            'columns', ARRAY(
                SELECT json_build_object(
                    'name', attname, 'number', attnum, 'version', version, 'oid', atttypid::int8, 'modifier', atttypmod,
                    'base', base::int8, 'base_modifier', base_modifier, 'depth', depth
                )
                FROM columns WHERE is_sent ORDER BY attnum
            ),
            'labels', ARRAY(
                SELECT concat(e.oid, '=', enumlabel) FROM pg_enum e WHERE enumtypid IN (SELECT base FROM columns)
            ),
            'partitions', (
                SELECT coalesce(json_object_agg(oid, concat(relfilenode, attached)), '{}')
                FROM members WHERE relkind <> 'p' AND oid <> root.oid
            )
        )
    ) AS json
    WHERE root.oid IS NOT NULL
) described ON true
