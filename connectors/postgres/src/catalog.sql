-- The relations for which $WANTED is true, with their columns and keys. A partition is folded into its root.
WITH member AS (
    SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'
), timescale AS (
    SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = '_timescaledb_catalog')
), relation AS (
    SELECT c.oid, c.relkind, c.relrowsecurity, json_build_object('schema', nullif(n.nspname, 'public'), 'name', c.relname) AS name,
           n.oid AS namespace, coalesce(pg_partition_root(c.oid), c.oid)::oid AS root, n.nspname, c.relname, is_of_extension
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
         LATERAL (SELECT c.oid IN (TABLE member)) _(is_of_extension)
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
      AND (NOT is_of_extension OR c.oid IN (SELECT conrelid FROM pg_constraint WHERE contype = 'f' AND confrelid NOT IN (TABLE member)))
      AND NOT (c.relname ~ '^(compress)?_hyper_[0-9]+_[0-9]+_chunk$' AND (TABLE timescale) OR n.nspname ~ '^_timescaledb_')
), wanted AS (
    SELECT * FROM relation WHERE root = oid AND $WANTED
), family AS (
    SELECT root, array_agg(oid) AS members, array_agg(name) FILTER (WHERE oid <> root) AS partitions FROM relation GROUP BY root
), names AS (
    SELECT jsonb_object_agg(oid, name) AS own, jsonb_object_agg(oid, root::text) AS roots FROM relation
)
SELECT coalesce(json_agg(json_build_object(
    'oid', t.oid::int8,
    'name', t.name,
    'definition', 'relation ' || t.oid::regclass,
    'kind', t.relkind,
    'storage', array_to_string(array(SELECT relfilenode FROM pg_class WHERE oid = ANY (f.members) ORDER BY 1), ' '),
    'hides_rows', t.relrowsecurity AND row_security_active(t.oid),
    'is_of_extension', t.is_of_extension,
    'is_hypertable', (TABLE timescale) AND EXISTS (
        SELECT FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = t.oid AND relname ~ '^_hyper_[0-9]+_[0-9]+_chunk$'),
    'is_not_replayed', pg_is_in_recovery() AND EXISTS (SELECT FROM pg_class WHERE oid = ANY (f.members) AND relpersistence = 'u'),
    'partitions', coalesce(f.partitions, '{}'),
    'inherits', array(SELECT own -> inhparent::text FROM pg_inherits WHERE inhrelid = t.oid AND own ? inhparent::text ORDER BY inhseqno),
    'columns', array(
        SELECT json_build_object(
            'name', a.attname,
            'number', a.attnum,
            'type_oid', a.atttypid::int8,
            'modifier', a.atttypmod,
            'type_name', format_type(a.atttypid, a.atttypmod),
            'not_null', a.attnotnull AND NOT (t.oid, a.attnum) IN (SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated),
            'may_name_objects', EXISTS (SELECT FROM pg_largeobject_metadata),
            'readable', has_schema_privilege(t.namespace, 'USAGE') AND has_column_privilege(t.oid, a.attnum, 'SELECT'),
            'collation', nullif(a.attcollation, (SELECT typcollation FROM pg_type WHERE oid = a.atttypid))::regcollation,
            'ignores_case', coalesce(NOT l.collisdeterministic, false),
            'ignores_accents', coalesce(NOT l.collisdeterministic AND to_jsonb(l)::text ~* 'ks-level1|colStrength=primary', false),
            'fills_itself', a.atthasdef OR a.attidentity <> '',
            'always_counts', a.attidentity = 'a',
            'is_identity', a.attidentity <> '',
            'expression', pg_get_expr(d.adbin, t.oid),
            'generated_from', CASE WHEN a.attgenerated <> '' THEN array(
                SELECT attname FROM pg_attribute
                WHERE attrelid = t.oid AND attnum > 0 AND d.adbin::text LIKE '%:varattno ' || attnum || ' %') END)
        FROM pg_attribute a
        LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
        LEFT JOIN pg_collation l ON l.oid = a.attcollation
        WHERE a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum),
    'unique_keys', array(
        SELECT json_build_object(
            'name', (SELECT relname FROM pg_class WHERE oid = i.indexrelid),
            'is_primary', i.indisprimary AND i.indrelid = t.oid,
            'indirect', i.indexprs IS NOT NULL OR i.indpred IS NOT NULL OR i.indrelid <> t.oid OR i.indisexclusion,
            'columns', array(
                SELECT attname FROM pg_attribute, LATERAL array_position((i.indkey::int2[])[0:i.indnkeyatts - 1], attnum) place
                WHERE attrelid = i.indrelid AND attnum > 0
                  AND (place IS NOT NULL OR i.indexprs::text LIKE '%:varattno ' || attnum || ' %')
                ORDER BY place))
        FROM pg_index i
        WHERE i.indrelid = ANY (f.members) AND i.indisunique AND i.indisvalid
          AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = i.indexrelid)
        ORDER BY i.indexrelid),
    'indexed', array(
        SELECT DISTINCT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
        WHERE indrelid = ANY (f.members) AND indisvalid AND indpred IS NULL),
    'foreign_keys', array(
        SELECT json_build_object(
            'name', CASE WHEN k.conrelid = t.oid THEN k.conname END,
            'columns', array(SELECT attname FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)
                             ORDER BY array_position(k.conkey, attnum)),
            'parent', own -> (roots ->> k.confrelid::text),
            'parent_columns', array(SELECT attname FROM pg_attribute WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)
                                    ORDER BY array_position(k.confkey, attnum)),
            'on_update', ('{no_action,restrict,cascade,set_null,set_default}'::text[])[strpos('arcnd', k.confupdtype::text)],
            'on_delete', ('{no_action,restrict,cascade,set_null,set_default}'::text[])[strpos('arcnd', k.confdeltype::text)],
            'enforced', k.convalidated AND k.conrelid = t.oid AND roots ->> k.confrelid::text = k.confrelid::text)
        FROM pg_constraint k
        WHERE k.conrelid = ANY (f.members) AND k.contype = 'f' AND k.conparentid = 0 AND own ? k.confrelid::text
        ORDER BY k.conrelid <> t.oid, k.conname)
) ORDER BY t.nspname, t.relname), '[]')
FROM wanted t JOIN family f ON f.root = t.oid, names
