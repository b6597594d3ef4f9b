-- All user-defined objects, each with the statements that create it, and the dependencies between them.
-- A paragraph that starts with `If any` is omitted if that catalog has no user objects, to save planning time.
-- If $WHOLE is false, only top-level objects are listed, which is enough to see what a target has.
-- A target's tables and views are limited to those that meet a condition, and their columns are described too.
WITH space AS (
    SELECT oid, nspname FROM pg_namespace WHERE nspname <> 'information_schema' AND nspname !~ '^(pg_|_veilflow)'
), relation AS MATERIALIZED (
    SELECT c.oid, c.oid::regclass::text AS id, relname, relkind, relnamespace, relispartition, relpersistence, relpartbound,
           relrowsecurity, relforcerowsecurity, relreplident, relispopulated,
           (SELECT ' WITH (' || string_agg(format('%s%s=%L', prefix, option_name, option_value), ', ') || ')'
            FROM (SELECT '', c.reloptions UNION ALL SELECT 'toast.', reloptions FROM pg_class WHERE oid = c.reltoastrelid)
                 o(prefix, options), pg_options_to_table(options)) AS options
    FROM pg_class c WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relnamespace IN (SELECT oid FROM space) AND $RELATIONS
      -- The result is NULL for a relation that has been dropped since the snapshot.
      AND has_table_privilege(c.oid, 'SELECT') IS NOT NULL
), owning AS MATERIALIZED (
    SELECT oid, id, relkind FROM relation WHERE $WHOLE
), sequence AS MATERIALIZED (
    SELECT c.oid, relname, relnamespace, relpersistence, seqtypid, seqincrement, d.refobjid, d.deptype, a.attname, a.attidentity,
           format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s%s', seqstart, seqincrement, seqmin, seqmax, seqcache,
                  CASE WHEN seqcycle THEN ' CYCLE' END) AS options,
           has_sequence_privilege(seqrelid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE') AS is_readable
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid AND pg_relation_filenode(c.oid) IS NOT NULL
    LEFT JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.refobjsubid > 0 AND d.deptype IN ('a', 'i')
    LEFT JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
), entry(class, oid, space, name, owner, kind, id, statements, more) AS (
    SELECT 'pg_namespace'::text, oid, NULL::oid, nspname::text, NULL::oid, 'schema'::text, 'schema ' || quote_ident(nspname),
           ARRAY['COMMENT ON SCHEMA ' || quote_ident(nspname) || ' IS ' || quote_literal(obj_description(oid, 'pg_namespace'))],
           NULL::json
    FROM space WHERE nspname <> 'public'

    UNION ALL SELECT 'pg_extension', e.oid, NULL, extname, NULL, 'extension', 'extension ' || quote_ident(extname),
           ARRAY[format('CREATE EXTENSION %I SCHEMA %I', extname, nspname)], json_build_object('other_name', nspname)
    FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace WHERE extname <> 'plpgsql'

    -- If any pg_collation
    UNION ALL SELECT 'pg_collation', c.oid, collnamespace, collname, NULL, 'collation', format('collation %I.%I', nspname, collname),
           ARRAY[format('CREATE COLLATION %I.%I (%s)', nspname, collname, concat_ws(', ',
               'provider = ' || CASE collprovider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,
               CASE WHEN NOT collisdeterministic THEN 'deterministic = false' END,
               CASE WHEN collprovider = 'c' THEN format('lc_collate = %L, lc_ctype = %L', collcollate, collctype)
                    ELSE format('locale = %L', coalesce(own ->> 'colllocale', own ->> 'colliculocale', collcollate)) END,
               'rules = ' || quote_literal(own ->> 'collicurules')))], NULL
    FROM pg_collation c JOIN space s ON s.oid = collnamespace, to_jsonb(c) own

    -- If any pg_type
    UNION ALL SELECT 'pg_type', t.oid, typnamespace, typname, NULL, CASE typtype WHEN 'd' THEN 'domain' ELSE 'type' END,
           'type ' || t.oid::regtype,
           ARRAY[CASE typtype
               WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype, (
                   SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
               WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', t.oid::regtype, (
                   SELECT string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
                                            ' COLLATE ' || nullif(attcollation, f.typcollation)::regcollation), ', ' ORDER BY attnum)
                   FROM pg_attribute JOIN pg_type f ON f.oid = atttypid WHERE attrelid = t.typrelid AND attnum > 0))
               WHEN 'r' THEN format('CREATE TYPE %s AS RANGE (%s)', t.oid::regtype, concat_ws(', ',
                   'subtype = ' || rngsubtype::regtype, 'multirange_type_name = ' || rngmultitypid::regtype,
                   'collation = ' || nullif(rngcollation, (SELECT typcollation FROM pg_type WHERE oid = rngsubtype))::regcollation,
                   (SELECT format('subtype_opclass = %s.%I', opcnamespace::regnamespace, opcname) FROM pg_opclass
                    WHERE oid = rngsubopc AND NOT opcdefault),
                   (SELECT format('subtype_diff = %s.%I', pronamespace::regnamespace, proname) FROM pg_proc WHERE oid = rngsubdiff)))
               WHEN 'd' THEN format('CREATE DOMAIN %s AS %s%s%s%s', t.oid::regtype, format_type(typbasetype, typtypmod),
                   ' COLLATE ' || nullif(typcollation, (SELECT b.typcollation FROM pg_type b WHERE b.oid = t.typbasetype))::regcollation,
                   ' DEFAULT (' || pg_get_expr(typdefaultbin, 0) || ')',
                   CASE WHEN typnotnull THEN concat((SELECT ' CONSTRAINT ' || quote_ident(conname) FROM pg_constraint
                                                     WHERE contypid = t.oid AND contype = 'n' AND conname <> typname || '_not_null'),
                                                    ' NOT NULL') END) END],
           json_build_object('other_name', (SELECT m.typname FROM pg_type m WHERE m.oid = rngmultitypid),
                             'obstacle', CASE WHEN typtype IN ('b', 'p') OR rngcanonical <> 0 THEN 'a type that is written in C is not carried' END)
    FROM pg_type t LEFT JOIN pg_range ON rngtypid = t.oid
    WHERE t.oid >= 16384 AND typtype <> 'm' AND NOT (typelem <> 0 AND typtype = 'b' AND typlen = -1)
      AND (typrelid = 0 OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')

    -- If any pg_ts_dict
    UNION ALL SELECT 'pg_ts_dict', d.oid, dictnamespace, dictname, NULL, 'text_search_dictionary', 'dictionary ' || d.oid::regdictionary,
           ARRAY[format('CREATE TEXT SEARCH DICTIONARY %s (TEMPLATE = %s.%I%s)', d.oid::regdictionary, tmplnamespace::regnamespace, tmplname,
                        ', ' || dictinitoption)], NULL
    FROM pg_ts_dict d JOIN pg_ts_template t ON t.oid = dicttemplate WHERE d.oid >= 16384

    -- If any pg_ts_config
    UNION ALL SELECT 'pg_ts_config', c.oid, cfgnamespace, cfgname, NULL, 'text_search_configuration', 'configuration ' || c.oid::regconfig,
           format('CREATE TEXT SEARCH CONFIGURATION %s (PARSER = %s.%I)', c.oid::regconfig, prsnamespace::regnamespace, prsname) || array(
               SELECT format('ALTER TEXT SEARCH CONFIGURATION %s ADD MAPPING FOR %I WITH %s', c.oid::regconfig, alias,
                             string_agg(mapdict::regdictionary::text, ', ' ORDER BY mapseqno))
               FROM pg_ts_config_map JOIN ts_token_type(cfgparser) ON tokid = maptokentype WHERE mapcfg = c.oid
               GROUP BY alias ORDER BY alias), NULL
    FROM pg_ts_config c JOIN pg_ts_parser p ON p.oid = cfgparser WHERE c.oid >= 16384

    -- If any pg_proc
    UNION ALL SELECT 'pg_proc', p.oid, pronamespace, proname, NULL, CASE prokind WHEN 'a' THEN 'aggregate' ELSE 'function' END,
           'routine ' || p.oid::regprocedure,
           ARRAY[CASE WHEN NOT $WHOLE OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype IN ('e', 'i'))
                      THEN NULL
                      WHEN prokind <> 'a' THEN pg_get_functiondef(p.oid)
                      ELSE (SELECT format('CREATE AGGREGATE %s.%I (%s) (%s)', pronamespace::regnamespace, proname,
                          coalesce(nullif(pg_get_function_arguments(p.oid), ''), '*'), concat_ws(', ',
                          (SELECT string_agg(format('%s = %s.%I', word, f.pronamespace::regnamespace, f.proname), ', ')
                           FROM unnest('{SFUNC,FINALFUNC,COMBINEFUNC,SERIALFUNC,DESERIALFUNC,MSFUNC,MINVFUNC,MFINALFUNC}'::text[],
                                       ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn, aggdeserialfn, aggmtransfn,
                                             aggminvtransfn, aggmfinalfn]::oid[]) part(word, oid) JOIN pg_proc f USING (oid)),
                          'STYPE = ' || aggtranstype::regtype, 'SSPACE = ' || nullif(aggtransspace, 0),
                          'INITCOND = ' || quote_literal(agginitval), 'MSTYPE = ' || nullif(aggmtranstype, 0)::regtype,
                          'MSSPACE = ' || nullif(aggmtransspace, 0), 'MINITCOND = ' || quote_literal(aggminitval),
                          CASE WHEN aggfinalextra THEN 'FINALFUNC_EXTRA' END, CASE WHEN aggmfinalextra THEN 'MFINALFUNC_EXTRA' END,
                          'FINALFUNC_MODIFY = ' || ('{READ_ONLY,SHAREABLE,READ_WRITE}'::text[])[strpos('rsw', aggfinalmodify::text)],
                          'MFINALFUNC_MODIFY = ' || ('{READ_ONLY,SHAREABLE,READ_WRITE}'::text[])[strpos('rsw', aggmfinalmodify::text)],
                          (SELECT format('SORTOP = OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = aggsortop),
                          'PARALLEL = ' || ('{SAFE,RESTRICTED,UNSAFE}'::text[])[strpos('sru', proparallel::text)],
                          CASE aggkind WHEN 'h' THEN 'HYPOTHETICAL' END))
                          FROM pg_aggregate WHERE aggfnoid = p.oid) END],
           json_build_object('needs_superuser', prokind <> 'a' AND (proleakproof OR NOT (SELECT lanpltrusted FROM pg_language WHERE oid = prolang)))
    FROM pg_proc p WHERE p.oid >= 16384

    -- If any pg_operator
    UNION ALL SELECT 'pg_operator', o.oid, oprnamespace, oprname, NULL, 'operator', 'operator ' || o.oid::regoperator,
           ARRAY[format('CREATE OPERATOR %s.%s (%s)', oprnamespace::regnamespace, oprname, concat_ws(', ',
               (SELECT string_agg(format('%s = %s.%I', word, pronamespace::regnamespace, proname), ', ')
                FROM unnest('{FUNCTION,RESTRICT,JOIN}'::text[], ARRAY[oprcode, oprrest, oprjoin]::oid[]) part(word, oid) JOIN pg_proc USING (oid)),
               'LEFTARG = ' || nullif(oprleft, 0)::regtype, 'RIGHTARG = ' || oprright::regtype,
               (SELECT string_agg(format('%s = OPERATOR(%s.%s)', word, other.oprnamespace::regnamespace, other.oprname), ', ')
                FROM unnest('{COMMUTATOR,NEGATOR}'::text[], ARRAY[o.oprcom, o.oprnegate]) part(word, oid) JOIN pg_operator other USING (oid)),
               CASE WHEN oprcanhash THEN 'HASHES' END, CASE WHEN oprcanmerge THEN 'MERGES' END))], NULL
    FROM pg_operator o WHERE o.oid >= 16384 AND oprcode <> 0

    UNION ALL SELECT 'pg_cast', oid, NULL, '', NULL, 'cast', format('cast (%s AS %s)', castsource::regtype, casttarget::regtype),
           ARRAY[format('CREATE CAST (%s AS %s) %s%s', castsource::regtype, casttarget::regtype,
               CASE castmethod WHEN 'f' THEN 'WITH FUNCTION ' || castfunc::regprocedure WHEN 'i' THEN 'WITH INOUT' ELSE 'WITHOUT FUNCTION' END,
               CASE castcontext WHEN 'a' THEN ' AS ASSIGNMENT' WHEN 'i' THEN ' AS IMPLICIT' END)],
           json_build_object('needs_superuser', castmethod = 'b' OR greatest(castsource, casttarget) < 16384)
    FROM pg_cast WHERE oid >= 16384

    UNION ALL SELECT 'pg_class', oid, relnamespace, relname, CASE deptype WHEN 'i' THEN refobjid END,
           CASE deptype WHEN 'i' THEN 'identity' ELSE 'sequence' END, 'relation ' || oid::regclass,
           ARRAY[CASE deptype WHEN 'i' THEN format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
                     refobjid::regclass, attname, CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, oid::regclass, options)
                 ELSE format('CREATE %sSEQUENCE %s AS %s %s', CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END, oid::regclass,
                             seqtypid::regtype, options) END],
           json_build_object('is_auxiliary', coalesce(deptype = 'a', false), 'step', CASE WHEN is_readable THEN seqincrement END,
                             'column', CASE deptype WHEN 'i' THEN attname END)
    FROM sequence

    UNION ALL SELECT NULL, NULL, NULL, relname, refobjid, 'ownership', 'ownership ' || oid::regclass,
           ARRAY[format('ALTER SEQUENCE %s OWNED BY %s.%I', oid::regclass, refobjid::regclass, attname)],
           json_build_object('column', attname, 'needs', json_build_array(json_build_object('on', 'relation ' || oid::regclass)))
    FROM sequence WHERE deptype = 'a' AND $WHOLE

    UNION ALL SELECT 'pg_class', r.oid, relnamespace, relname, CASE WHEN relispartition THEN pg_partition_root(r.oid)::oid END,
           CASE WHEN relispartition THEN 'partition' WHEN relkind = 'v' THEN 'view' WHEN relkind = 'm' THEN 'materialized_view' ELSE 'table' END,
           'relation ' || id,
           CASE WHEN $WHOLE THEN ARRAY[
               CASE relkind WHEN 'v' THEN format('CREATE VIEW %s%s AS %s', id, options, pg_get_viewdef(r.oid))
                            WHEN 'm' THEN format('CREATE MATERIALIZED VIEW %s%s AS %s WITH NO DATA', id, options, rtrim(pg_get_viewdef(r.oid), ';')) END,
               CASE WHEN relispartition THEN format('ALTER TABLE ONLY %s ATTACH PARTITION %s %s',
                   (SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = r.oid), id, pg_get_expr(relpartbound, r.oid)) END,
               CASE WHEN relkind IN ('r', 'p') AND relreplident IN ('f', 'n') THEN
                   format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', id, CASE relreplident WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END) END] END,
           CASE WHEN $WHOLE THEN json_build_object(
               'is_unpopulated', NOT relispopulated,
               'obstacle', CASE WHEN relkind = 'f' AND NOT relispartition THEN 'a foreign table is copied only if `access.tables` names it' END,
               'shape', CASE WHEN relkind IN ('r', 'p') OR relispartition THEN json_build_object(
                   'is_unlogged', relpersistence = 'u',
                   'tail', concat(CASE relkind WHEN 'p' THEN ' PARTITION BY ' || pg_get_partkeydef(r.oid) END, options),
                   'partition_key', array(
                       SELECT attname FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid
                       WHERE partrelid = r.oid AND attnum > 0 AND (attnum = ANY (partattrs) OR partexprs::text LIKE '%:varattno ' || attnum || ' %')),
                   'members', array(
                       SELECT json_build_object(
                           'name', attname, 'is_inherited', NOT attislocal AND NOT relispartition, 'is_virtual', attgenerated = 'v',
                           'clause', CASE WHEN $IS_TARGET THEN concat_ws(E'\n', format_type(atttypid, atttypmod), attcollation::regcollation,
                               (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE attgenerated <> '' AND adrelid = attrelid AND adnum = attnum)) END,
                           'domain_forbids_null', atttypid >= 16384 AND (SELECT typnotnull FROM pg_type WHERE oid = atttypid),
                           'not_null', CASE WHEN attnotnull THEN coalesce((
                               SELECT CASE WHEN NOT convalidated OR NOT (conislocal OR relispartition) THEN ''
                                           ELSE format('CONSTRAINT %I NOT NULL%s', conname, CASE WHEN connoinherit THEN ' NO INHERIT' END) END
                               FROM pg_constraint WHERE conrelid = r.oid AND contype = 'n' AND conkey[1] = attnum), 'NOT NULL') END)
                       FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)) END) END
    FROM relation r

    UNION ALL SELECT NULL, NULL, NULL, attname, t.oid, 'setting', format('setting %s.%I', id, attname),
           ARRAY[format('ALTER TABLE ONLY %s %s', id, string_agg(format('ALTER COLUMN %I SET %s', attname, setting), ', '))],
           json_build_object('column', attname)
    FROM owning t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 JOIN pg_type y ON y.oid = atttypid, unnest(ARRAY[
        'STATISTICS ' || nullif(attstattarget, -1), '(' || array_to_string(attoptions, ', ') || ')',
        'STORAGE ' || ('{PLAIN,EXTERNAL,MAIN,EXTENDED}'::text[])[strpos('pemx', nullif(attstorage, typstorage)::text)],
        'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END]) setting
    WHERE (attstattarget >= 0 OR attoptions IS NOT NULL OR attstorage <> typstorage OR attcompression <> '') AND setting IS NOT NULL
    GROUP BY t.oid, id, attname

    -- If any pg_attrdef
    UNION ALL SELECT 'pg_attrdef', d.oid, NULL, attname, t.oid, 'default', format('default %s.%I', id, attname),
           ARRAY[format('ALTER TABLE ONLY %s ALTER COLUMN %I SET DEFAULT %s', id, attname, pg_get_expr(adbin, adrelid))], NULL
    FROM owning t JOIN pg_attrdef d ON adrelid = t.oid JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE attgenerated = ''

    -- If any pg_type
    UNION ALL SELECT 'pg_constraint', k.oid, NULL, conname, contypid, 'check', format('constraint %I on %s', conname, contypid::regtype),
           ARRAY[format('ALTER DOMAIN %s ADD CONSTRAINT %I %s', contypid::regtype, conname, pg_get_constraintdef(k.oid))],
           json_build_object('is_unchecked', NOT convalidated)
    FROM pg_constraint k WHERE contypid >= 16384 AND contype = 'c' AND $WHOLE

    UNION ALL SELECT 'pg_constraint', k.oid, NULL, conname, t.oid, CASE contype WHEN 'f' THEN 'foreign_key' ELSE 'check' END,
           format('constraint %I on %s', conname, id),
           ARRAY[format('ALTER TABLE %s ADD CONSTRAINT %I %s', id, conname, pg_get_constraintdef(k.oid))],
           json_build_object('is_unchecked', NOT convalidated, 'portable', CASE
               WHEN contype = 'f' THEN to_json('key'::text)
               WHEN contype = 'c' AND convalidated THEN json_build_object('check', pg_get_expr(conbin, conrelid)) END)
    FROM owning t JOIN pg_constraint k ON conrelid = t.oid
    WHERE conislocal AND conparentid = 0 AND (contype IN ('c', 'f') OR contype = 'n' AND NOT convalidated)

    -- A constraint that has an index is identified by that index.
    UNION ALL SELECT 'pg_class', c.oid, relnamespace, relname, t.oid,
           CASE WHEN indisprimary THEN 'primary_key' WHEN contype = 'x' THEN 'exclusion_constraint' WHEN contype = 'u' THEN 'unique_constraint'
                WHEN indisunique THEN 'unique_index' ELSE 'index' END,
           'relation ' || c.oid::regclass,
           ARRAY[CASE WHEN k.oid IS NULL THEN pg_get_indexdef(c.oid)
                      ELSE format('ALTER TABLE ONLY %s ADD CONSTRAINT %I %s', id, conname, pg_get_constraintdef(k.oid)) END,
                 CASE WHEN contype <> 'x' THEN 'ALTER INDEX ' || c.oid::regclass || ' SET (' || array_to_string(reloptions, ', ') || ')' END,
                 (SELECT format('ALTER INDEX %s ATTACH PARTITION %s', inhparent::regclass, c.oid::regclass) FROM pg_inherits WHERE inhrelid = c.oid),
                 CASE WHEN indisclustered THEN format('ALTER TABLE %s CLUSTER ON %I', id, relname) END,
                 CASE WHEN indisreplident THEN format('ALTER TABLE ONLY %s REPLICA IDENTITY USING INDEX %I', id, relname) END],
           json_build_object(
               'twin', k.oid::int8,
               'obstacle', CASE WHEN NOT indisvalid AND c.relkind = 'i' THEN 'the source has it as invalid' END,
               'portable', CASE WHEN indexprs IS NOT NULL OR indpred IS NOT NULL OR relam <> 403 OR indisexclusion THEN NULL
                   WHEN indisunique THEN to_json('key'::text)
                   ELSE json_build_object('index', array(
                       SELECT json_build_array(attname, indoption[place] & 1 = 1) FROM generate_series(0, indnkeyatts - 1) place
                       JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place] ORDER BY place)) END)
    FROM owning t JOIN pg_index ON indrelid = t.oid JOIN pg_class c ON c.oid = indexrelid
     AND (c.relkind = 'I' OR pg_relation_filenode(c.oid) IS NOT NULL)
    LEFT JOIN pg_constraint k ON conindid = c.oid AND conrelid = t.oid AND contype IN ('p', 'u', 'x')

    -- If any pg_statistic_ext
    UNION ALL SELECT 'pg_statistic_ext', s.oid, stxnamespace, stxname, t.oid, 'statistics', format('statistics %s.%I', stxnamespace::regnamespace, stxname),
           ARRAY[pg_get_statisticsobjdef(s.oid),
                 format('ALTER STATISTICS %s.%I SET STATISTICS ', stxnamespace::regnamespace, stxname) || nullif(stxstattarget, -1)], NULL
    FROM owning t JOIN pg_statistic_ext s ON stxrelid = t.oid

    -- If any pg_trigger
    UNION ALL SELECT 'pg_trigger', g.oid, NULL, tgname, t.oid, 'trigger', format('trigger %I on %s', tgname, id),
           ARRAY[pg_get_triggerdef(g.oid), 'ALTER TABLE ' || id || ' '
                 || ('{DISABLE,ENABLE REPLICA,ENABLE ALWAYS}'::text[])[strpos('DRA', tgenabled::text)] || ' TRIGGER ' || quote_ident(tgname)], NULL
    FROM owning t JOIN pg_trigger g ON tgrelid = t.oid WHERE NOT tgisinternal AND tgparentid = 0

    -- If any pg_rewrite
    UNION ALL SELECT 'pg_rewrite', w.oid, NULL, rulename, t.oid, 'rule', format('rule %I on %s', rulename, id),
           ARRAY[pg_get_ruledef(w.oid), 'ALTER TABLE ' || id || ' '
                 || ('{DISABLE,ENABLE REPLICA,ENABLE ALWAYS}'::text[])[strpos('DRA', ev_enabled::text)] || ' RULE ' || quote_ident(rulename)], NULL
    FROM owning t JOIN pg_rewrite w ON ev_class = t.oid WHERE rulename <> '_RETURN'

    -- If any pg_policy
    UNION ALL SELECT 'pg_policy', p.oid, NULL, polname, t.oid, 'policy', format('policy %I on %s', polname, id),
           ARRAY[format('CREATE POLICY %I ON %s AS %s FOR %s TO %s%s%s', polname, id, CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
               ('{ALL,SELECT,INSERT,UPDATE,DELETE}'::text[])[strpos('*rawd', polcmd::text)],
               coalesce((SELECT string_agg(quote_ident(rolname), ', ' ORDER BY rolname) FROM pg_roles WHERE oid = ANY (polroles)), 'PUBLIC'),
               ' USING (' || pg_get_expr(polqual, polrelid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')],
           json_build_object('roles', array(SELECT rolname FROM pg_roles WHERE oid = ANY (polroles)))
    FROM owning t JOIN pg_policy p ON polrelid = t.oid

    UNION ALL SELECT NULL, NULL, NULL, 'setting', oid, 'row_security', 'security ' || id,
           ARRAY[CASE WHEN relrowsecurity THEN format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', id) END,
                 CASE WHEN relforcerowsecurity THEN format('ALTER TABLE ONLY %s FORCE ROW LEVEL SECURITY', id) END], NULL
    FROM relation WHERE (relrowsecurity OR relforcerowsecurity) AND $WHOLE

    UNION ALL SELECT class, oid, NULL, '', NULL, 'other', (SELECT type || ' ' || identity FROM pg_identify_object(class::regclass, oid, 0)), NULL,
           json_build_object('obstacle', 'Veilflow does not carry such things')
    FROM (SELECT 'pg_event_trigger', oid FROM pg_event_trigger UNION ALL SELECT 'pg_publication', oid FROM pg_publication
          WHERE pubname !~ '^veilflow_[0-9a-f]{16}$'
          UNION ALL SELECT 'pg_foreign_server', oid FROM pg_foreign_server UNION ALL SELECT 'pg_conversion', oid FROM pg_conversion
          UNION ALL SELECT 'pg_foreign_data_wrapper', oid FROM pg_foreign_data_wrapper UNION ALL SELECT 'pg_am', oid FROM pg_am
          UNION ALL SELECT 'pg_opclass', oid FROM pg_opclass UNION ALL SELECT 'pg_language', oid FROM pg_language
          UNION ALL SELECT 'pg_ts_parser', oid FROM pg_ts_parser UNION ALL SELECT 'pg_ts_template', oid FROM pg_ts_template
          UNION ALL SELECT 'pg_transform', oid FROM pg_transform) other(class, oid)
    WHERE oid >= 16384 AND $WHOLE

    -- A setting's value may be a secret, so only its name is read.
    UNION ALL SELECT NULL, NULL, NULL, name, NULL, 'other', 'database setting ' || name, NULL, NULL
    FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) setting, split_part(setting, '=', 1) name
    WHERE setrole = 0 AND datname = current_database()
)
SELECT json_build_object(
    'entries', array(
        SELECT json_build_object(
            'object', CASE WHEN class IS NOT NULL THEN json_build_array(class, e.oid::int8) END, 'owner', owner::int8, 'more', more,
            'kind', kind, 'id', id, 'schema', nspname, 'name', name, 'statements', coalesce(array_remove(statements, NULL), '{}'))
        FROM entry e LEFT JOIN space s ON s.oid = e.space WHERE e.space IS NULL OR s.oid IS NOT NULL),
    -- The dependent object and its column, the referenced object and its column, and the kind of dependency.
    'ties', array(
        SELECT json_build_array(json_build_array(classid::regclass, objid::int8), own.attname,
                                json_build_array(refclassid::regclass, refobjid::int8), other.attname, deptype)
        FROM pg_depend
        LEFT JOIN pg_attribute own ON objsubid > 0 AND own.attrelid = objid AND own.attnum = objsubid
        LEFT JOIN pg_attribute other ON refobjsubid > 0 AND other.attrelid = refobjid AND other.attnum = refobjsubid
        WHERE $WHOLE AND objid >= 16384 AND refobjid >= 16384 AND refclassid <> 'pg_namespace'::regclass
          AND NOT (classid = 'pg_trigger'::regclass AND deptype = 'i')),
    'comments', array(
        SELECT json_build_array(json_build_array(classoid::regclass, objoid::int8),
            (SELECT attname FROM pg_attribute WHERE objsubid > 0 AND attrelid = objoid AND attnum = objsubid), type || ' ' || identity,
            format('COMMENT ON %s IS %L', CASE
                WHEN objsubid > 0 THEN 'COLUMN ' || identity
                WHEN type = 'table constraint' THEN 'CONSTRAINT ' || identity
                WHEN type = 'domain constraint' THEN (SELECT format('CONSTRAINT %I ON DOMAIN %s', conname, contypid::regtype) FROM pg_constraint WHERE oid = objoid)
                WHEN type = 'statistics object' THEN 'STATISTICS ' || identity
                WHEN type = 'aggregate' THEN 'ROUTINE ' || identity
                WHEN type = 'foreign table' THEN 'TABLE ' || identity
                ELSE type || ' ' || identity END, description))
        FROM pg_description, pg_identify_object(classoid, objoid, objsubid)
        WHERE $WHOLE AND objoid >= 16384 AND classoid NOT IN ('pg_extension'::regclass, 'pg_namespace'::regclass, 'pg_largeobject'::regclass)))
