-- Compiling this would take several times as long as running it.
SET LOCAL jit = off;
-- The server's own objects have the ids under 16384.
WITH trees (class, id, tree) AS (
    SELECT tableoid, oid, ev_action::text FROM pg_catalog.pg_rewrite WHERE oid >= 16384
    UNION ALL SELECT tableoid, oid, pg_catalog.concat(polqual, polwithcheck) FROM pg_catalog.pg_policy
    UNION ALL SELECT tableoid, oid, adbin::text FROM pg_catalog.pg_attrdef
    UNION ALL SELECT tableoid, oid, conbin::text FROM pg_catalog.pg_constraint
    UNION ALL SELECT tableoid, oid, tgqual::text FROM pg_catalog.pg_trigger
), uses (class, id, source) AS (
    -- Calls of the server's own functions show only in the parsed form.
    SELECT class, id, proname || '(..)'
    FROM trees, pg_catalog.unnest((pg_catalog.string_to_array(tree, ':funcid '))[2:]) call, pg_catalog.pg_proc p
    WHERE p.oid::text = pg_catalog.split_part(call, ' ', 1)
    UNION SELECT classid, objid, proname || '(..)' FROM pg_catalog.pg_depend, pg_catalog.pg_proc p
    WHERE refclassid = 'pg_catalog.pg_proc'::regclass AND refobjid >= 16384 AND p.oid = refobjid
    UNION SELECT classid, objid, relname::text FROM pg_catalog.pg_depend, pg_catalog.pg_class c
    WHERE refclassid = 'pg_catalog.pg_class'::regclass AND c.oid = refobjid AND refobjid >= 16384
        AND relkind = 'v' AND deptype = 'n'
)
-- An extension is believed when it calls a function immutable, and to run only SQL of its own where
-- it is given no text.
SELECT CASE WHEN lanname NOT IN ('sql', 'plpgsql') THEN 'other language'
        WHEN is_extension AND NOT proargtypes::oid[] && '{text,varchar,text[]}'::regtype[]::oid[] THEN 'own SQL'
        ELSE 'function' END,
    proname::text,
    CASE prosrc WHEN '' THEN pg_catalog.pg_get_functiondef(p.oid) ELSE prosrc END,
    provolatile = 'i' AND NOT is_extension
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang, LATERAL (
    SELECT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e')
    OFFSET 0) origin (is_extension)
WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal')

-- What has no name of its own and none of these kinds can be reached by any statement.
UNION ALL SELECT DISTINCT
    CASE WHEN tgdeferrable THEN 'commit'
        WHEN t.oid IS NOT NULL OR ev_type <> '1' OR conrelid <> 0
            OR class IN ('pg_catalog.pg_attrdef'::regclass, 'pg_catalog.pg_class'::regclass) THEN 'write'
        WHEN class = 'pg_catalog.pg_event_trigger'::regclass THEN 'definition'
        ELSE 'use' END,
    coalesce(proname, relname)::text, source, false
FROM uses
    LEFT JOIN pg_catalog.pg_proc p ON (p.tableoid, p.oid) = (class, id)
    LEFT JOIN pg_catalog.pg_trigger t ON (t.tableoid, t.oid) = (class, id)
    LEFT JOIN pg_catalog.pg_constraint k ON (k.tableoid, k.oid) = (class, id)
    LEFT JOIN pg_catalog.pg_rewrite r ON (r.tableoid, r.oid) = (class, id)
    LEFT JOIN pg_catalog.pg_class c ON c.oid = ev_class

UNION ALL SELECT DISTINCT 'table', relname::text, '', false FROM pg_catalog.pg_class
WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition

-- Which of the remedies the account may use.
UNION ALL SELECT CASE WHEN proname = 'dblink_connect' THEN 'dblink'
    WHEN proname = 'setseed' THEN 'no setseed' ELSE 'no dblink' END, proname::text, '', false
FROM pg_catalog.pg_proc
WHERE proname IN ('dblink_connect', 'dblink_disconnect', 'dblink_get_connections', 'setseed')
    AND (proname = 'dblink_connect') = (pg_catalog.has_function_privilege(SESSION_USER, oid, 'EXECUTE')
        AND pg_catalog.has_schema_privilege(SESSION_USER, pronamespace, 'USAGE'))
UNION ALL SELECT 'no plpgsql', '', '', false WHERE NOT EXISTS (
    SELECT FROM pg_catalog.pg_language
    WHERE lanname = 'plpgsql' AND pg_catalog.has_language_privilege(SESSION_USER, oid, 'USAGE'))
