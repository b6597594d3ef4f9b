-- The owner and the grants of the relations, routines and types whose ids are in the array below.
WITH named AS (
    SELECT id, split_part(id, ' ', 1) AS class, substr(id, strpos(id, ' ') + 1) AS identity FROM unnest($IDS::text[]) id
), object(id, identity, oid, keyword, code, owner, space, acl) AS (
    SELECT id, identity, c.oid, CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, CASE relkind WHEN 'S' THEN 's' ELSE 'r' END,
           relowner, relnamespace, relacl
    FROM named JOIN pg_class c ON c.oid = CASE class WHEN 'relation' THEN to_regclass(identity) END
    UNION ALL SELECT id, identity, p.oid, 'ROUTINE', 'f', proowner, pronamespace, proacl
    FROM named JOIN pg_proc p ON p.oid = CASE class WHEN 'routine' THEN to_regprocedure(identity) END
    UNION ALL SELECT id, identity, t.oid, 'TYPE', 'T', typowner, typnamespace, typacl
    FROM named JOIN pg_type t ON t.oid = CASE class WHEN 'type' THEN to_regtype(identity) END
), acl(id, is_default, attname, items) AS (
    SELECT id, false, NULL::name, coalesce(acl, acldefault(code::"char", owner)) FROM object
    UNION ALL SELECT id, false, attname, attacl FROM object o JOIN pg_attribute ON attrelid = o.oid
    WHERE code = 'r' AND attacl IS NOT NULL AND NOT attisdropped
    UNION ALL SELECT id, true, NULL, defaclacl FROM object JOIN pg_default_acl
    ON defaclrole = owner AND defaclnamespace = space AND defaclobjtype::text = CASE code WHEN 's' THEN 'S' ELSE code END
), grants AS (
    SELECT id, is_default, json_agg(json_build_object(
        'privilege', privilege_type, 'column', attname, 'is_grantable', is_grantable,
        'grantee', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)) AS list
    FROM acl JOIN object USING (id), aclexplode(items) WHERE grantee <> owner GROUP BY id, is_default
)
SELECT to_json(array(
    SELECT json_build_object(
        'id', o.id, 'identity', identity, 'keyword', keyword, 'owner', owner::regrole::text, 'is_owned', pg_has_role(owner, 'USAGE'),
        'grants', coalesce(given.list, '[]'), 'default_grants', coalesce(by_default.list, '[]'),
        'columns', array(SELECT attname FROM pg_attribute WHERE code = 'r' AND attrelid = o.oid AND NOT attisdropped),
        'belongs_to_column', code = 's' AND EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = o.oid AND refobjsubid > 0),
        'publication', (SELECT min(pubname::text) FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE code = 'r' AND prrelid = o.oid))
    FROM object o LEFT JOIN grants given ON given.id = o.id AND NOT given.is_default
    LEFT JOIN grants by_default ON by_default.id = o.id AND by_default.is_default))
