-- The types in $TYPES and all their component types.
WITH RECURSIVE used(oid) AS (
    SELECT unnest($TYPES::oid[])
    UNION
    SELECT part FROM used JOIN pg_type t USING (oid), LATERAL (
        SELECT t.typbasetype
        UNION ALL SELECT t.typelem
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
        UNION ALL SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid
    ) parts(part) WHERE part <> 0
)
SELECT coalesce(json_agg(json_build_object(
    'oid', t.oid::int8,
    'name', t.typname,
    'kind', CASE WHEN EXISTS (SELECT FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid) THEN 'a' ELSE t.typtype END,
    'has_binary_form', t.typsend <> 0 AND t.typreceive <> 0,
    'not_null', t.typnotnull,
    'inner', coalesce(nullif(t.typbasetype, 0), r.rngsubtype, (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid),
                      t.typelem)::int8,
    'modifier', t.typtypmod,
    'fields', array(
        SELECT json_build_array(attname, atttypid::int8, atttypmod) FROM pg_attribute
        WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'labels', array(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid),
    'is_from_extension', EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e')
)), '[]')
FROM used JOIN pg_type t USING (oid)
LEFT JOIN pg_range r ON r.rngtypid = t.oid
