-- The information that is needed to fill the existing tables in $TABLES.
WITH member AS MATERIALIZED (
    SELECT root, c.oid, c.oid::regclass AS id, relkind, relforcerowsecurity
    FROM unnest($TABLES::oid[]) root,
         unnest(CASE WHEN pg_partition_root(root) IS NULL THEN ARRAY[root] ELSE array(SELECT relid::oid FROM pg_partition_tree(root)) END) part
    JOIN pg_class c ON c.oid = part
), mute(root, off, again) AS (
    SELECT root, format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', id, tgname),
           format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', id, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname)
    FROM member m JOIN pg_trigger ON tgrelid = m.oid WHERE NOT tgisinternal AND tgenabled IN ('O', 'A')
    UNION ALL SELECT root, format('ALTER TABLE %s DISABLE RULE %I', id, rulename),
           format('ALTER TABLE %s ENABLE %s RULE %I', id, CASE ev_enabled WHEN 'A' THEN 'ALWAYS' END, rulename)
    FROM member m JOIN pg_rewrite ON ev_class = m.oid WHERE ev_enabled IN ('O', 'A')
    UNION ALL SELECT root, format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', id), format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', id)
    FROM member WHERE relforcerowsecurity
), mutes AS (
    SELECT root, json_agg(json_build_array(off, again)) AS list FROM mute GROUP BY root
), sizes AS (
    SELECT root, sum(pg_relation_size(oid))::int8 AS bytes FROM member GROUP BY root
)
SELECT json_build_object(
    'tables', (SELECT json_object_agg(t.oid, json_build_object(
        'is_owned', pg_has_role(relowner, 'USAGE'),
        'is_forced', relrowsecurity AND row_security_active(t.oid),
        'rights', array(SELECT word FROM unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE}'::text[]) word
                        WHERE has_table_privilege(t.oid, word) AND has_schema_privilege(relnamespace, 'USAGE')),
        'bytes', bytes,
        'rows', CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples / relpages * bytes / 8192 ELSE bytes / 40 END::int8,
        'takes_upserts', relkind = 'r' AND NOT relhasrules
            AND (SELECT count(*) = 1 AND bool_and(indimmediate) FROM pg_index WHERE indrelid = t.oid AND (indisunique OR indisexclusion)),
        'stored_views', array(SELECT DISTINCT v.oid::regclass FROM pg_depend JOIN pg_rewrite w ON w.oid = objid JOIN pg_class v ON v.oid = ev_class
                              WHERE refclassid = 'pg_class'::regclass AND refobjid = t.oid AND classid = 'pg_rewrite'::regclass AND v.relkind = 'm'),
        'mutes', coalesce(list, '[]'),
        'unchecked', array(
            SELECT toggle FROM pg_constraint k, json_array_elements(json_build_array(
                json_build_array(format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
                                 format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(k.oid))),
                json_build_array('', format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, conrelid::regclass, obj_description(k.oid, 'pg_constraint'))))) toggle
            WHERE conrelid = t.oid AND NOT convalidated AND coninhcount = 0),
        -- The indexes that can be dropped and recreated without losing anything.
        'indexes', array(
            SELECT CASE WHEN k.oid IS NULL THEN json_build_array('DROP INDEX ' || c.oid::regclass, pg_get_indexdef(c.oid))
                        ELSE json_build_array(format('ALTER TABLE %s DROP CONSTRAINT %I', t.oid::regclass, conname),
                             format('ALTER TABLE ONLY %s ADD CONSTRAINT %I %s', t.oid::regclass, conname, pg_get_constraintdef(k.oid))) END
            FROM pg_index JOIN pg_class c ON c.oid = indexrelid
            LEFT JOIN pg_constraint k ON conindid = c.oid AND conrelid = t.oid AND contype IN ('p', 'u', 'x')
            WHERE indrelid = t.oid AND c.relkind = 'i' AND indisvalid AND NOT indisclustered AND NOT indisreplident
              AND indexprs IS NULL AND c.reloptions IS NULL AND c.reltablespace = 0 AND NOT c.relispartition
              AND NOT EXISTS (SELECT FROM pg_description WHERE objoid IN (c.oid, k.oid))
              AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_constraint'::regclass AND refobjid = k.oid AND deptype = 'n')
            ORDER BY c.oid)))
        FROM sizes JOIN pg_class t ON t.oid = root LEFT JOIN mutes USING (root)),
    'keys', array(
        SELECT json_build_object(
            'name', conname,
            'child', child::int8, 'parent', parent::int8, 'child_name', conrelid::regclass,
            'may_read_child', has_table_privilege(conrelid, 'SELECT') AND has_schema_privilege(connamespace, 'USAGE') AND NOT row_security_active(conrelid),
            'columns', array(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) ORDER BY array_position(conkey, attnum)),
            'parent_columns', array(SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey) ORDER BY array_position(confkey, attnum)),
            'remake', CASE WHEN convalidated AND NOT EXISTS (SELECT FROM pg_description WHERE objoid = k.oid) THEN json_build_array(
                format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
                format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(k.oid))) END)
        FROM pg_constraint k, coalesce(pg_partition_root(conrelid)::oid, conrelid) child, coalesce(pg_partition_root(confrelid)::oid, confrelid) parent
        WHERE contype = 'f' AND conparentid = 0 AND confrelid IN (SELECT oid FROM member)
          AND connamespace::regnamespace::text !~ '^_veilflow'
        ORDER BY k.oid))
