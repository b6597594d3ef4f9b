-- The ids of the tables in $NAMES, and of the triggers, rules and foreign keys through which a load could reach others.
-- A trigger's or a rule's id is followed by whether it is enabled.
WITH member AS (
    SELECT part AS oid
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
         unnest(c.oid || array(SELECT relid::oid FROM pg_partition_tree(c.oid))) part
    WHERE (nspname::text, relname::text) IN $NAMES
)
SELECT to_json(array(
    SELECT oid::text FROM member
    UNION SELECT concat(oid, tgenabled) FROM pg_trigger WHERE NOT tgisinternal AND tgrelid IN (TABLE member)
    UNION SELECT concat(oid, ev_enabled) FROM pg_rewrite WHERE ev_class IN (TABLE member)
    UNION SELECT oid::text FROM pg_constraint
          WHERE contype = 'f' AND confrelid IN (TABLE member) AND connamespace::regnamespace::text !~ '^_veilflow'))
