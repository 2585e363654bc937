-- The server's own objects have the ids under 16384.
WITH trees (class, id, tree) AS (
    SELECT tableoid, oid, ev_action::text FROM pg_catalog.pg_rewrite WHERE oid >= 16384
    -- A body in standard SQL is kept parsed too. Having it printed would lock its tables.
    UNION ALL SELECT tableoid, oid, p::text FROM pg_catalog.pg_proc p WHERE oid >= 16384 AND prosrc = ''
    UNION ALL SELECT tableoid, oid, pg_catalog.concat(polqual, polwithcheck) FROM pg_catalog.pg_policy
    UNION ALL SELECT tableoid, oid, adbin::text FROM pg_catalog.pg_attrdef
    UNION ALL SELECT tableoid, oid, conbin::text FROM pg_catalog.pg_constraint
    UNION ALL SELECT tableoid, oid, tgqual::text FROM pg_catalog.pg_trigger
), uses (class, id, source) AS (
    -- Calls of the server's own functions show only in the parsed form.
    SELECT class, id, pg_catalog.format('%I(..)', proname)
    FROM trees, pg_catalog.unnest((pg_catalog.string_to_array(tree, ':funcid '))[2:]) call, pg_catalog.pg_proc p
    WHERE p.oid::text = pg_catalog.split_part(call, ' ', 1)
    UNION SELECT classid, objid, pg_catalog.format('%I(..)', proname) FROM pg_catalog.pg_depend, pg_catalog.pg_proc p
    WHERE refclassid = 'pg_catalog.pg_proc'::regclass AND refobjid >= 16384 AND p.oid = refobjid
    UNION SELECT class, id, 'current_user' FROM trees WHERE pg_catalog.strpos(tree, '{SQLVALUEFUNCTION ') > 0
    -- Which of a function's tables it writes is not kept, so all count.
    UNION SELECT classid, objid, pg_catalog.format('%s FROM %I', CASE WHEN is_function THEN 'DELETE' END, relname)
    FROM pg_catalog.pg_depend, pg_catalog.pg_class c,
        LATERAL (SELECT classid = 'pg_catalog.pg_proc'::regclass) dependent (is_function)
    WHERE refclassid = 'pg_catalog.pg_class'::regclass AND c.oid = refobjid AND refobjid >= 16384
        AND deptype = 'n' AND (relkind = 'v' OR is_function)
), owners (class, id, kind, owner) AS (
    SELECT tableoid, oid, CASE ev_type WHEN '1' THEN 'view' ELSE 'write' END, ev_class FROM pg_catalog.pg_rewrite
    UNION ALL SELECT tableoid, oid, CASE WHEN tgdeferrable THEN 'commit' ELSE 'write' END, tgrelid FROM pg_catalog.pg_trigger
    UNION ALL SELECT tableoid, oid, 'write', adrelid FROM pg_catalog.pg_attrdef
    UNION ALL SELECT tableoid, oid, 'write', conrelid FROM pg_catalog.pg_constraint
    UNION ALL SELECT 'pg_catalog.pg_class'::regclass, indexrelid, 'write', indrelid FROM pg_catalog.pg_index
    UNION ALL SELECT tableoid, oid, 'definition', 0 FROM pg_catalog.pg_event_trigger
), passes (written, further) AS (
    SELECT inhparent, inhrelid FROM pg_catalog.pg_inherits
    UNION SELECT confrelid, conrelid FROM pg_catalog.pg_constraint WHERE confrelid <> 0
        AND (confupdtype NOT IN ('a', 'r') OR confdeltype NOT IN ('a', 'r'))
    UNION SELECT ev_class, refobjid FROM pg_catalog.pg_rewrite r, pg_catalog.pg_depend
    WHERE (classid, objid) = (r.tableoid, r.oid) AND r.oid >= 16384 AND refclassid = 'pg_catalog.pg_class'::regclass
)
-- An extension is believed when it declares a function immutable, and when it declares that one which
-- is given no text has no side effects.
SELECT CASE WHEN lanname NOT IN ('sql', 'plpgsql') THEN 'other language'
        WHEN is_extension AND provolatile <> 'v'
            AND NOT proargtypes::oid[] && '{text,varchar,text[]}'::regtype[]::oid[] THEN 'own SQL'
        ELSE 'function' END,
    proname::text, prosrc, provolatile = 'i' AND NOT is_extension
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang, LATERAL (
    SELECT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e')
    OFFSET 0) origin (is_extension)
WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal')

-- What belongs to no function and no table can be reached by any statement.
UNION ALL SELECT DISTINCT coalesce(kind, 'use'), coalesce(proname, relname)::text, source, false
FROM uses LEFT JOIN owners USING (class, id)
    LEFT JOIN pg_catalog.pg_proc p ON (p.tableoid, p.oid) = (class, id)
    LEFT JOIN pg_catalog.pg_class c ON c.oid = owner

UNION ALL SELECT DISTINCT 'write', a.relname::text, pg_catalog.format('UPDATE %I', b.relname), false
FROM passes JOIN pg_catalog.pg_class a ON a.oid = written JOIN pg_catalog.pg_class b ON b.oid = further
WHERE a.relkind NOT IN ('i', 'I')

UNION ALL SELECT DISTINCT 'table', relname::text, '', false FROM pg_catalog.pg_class
WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition

-- Unseen SQL can open a `dblink` only where there is one to use.
UNION ALL SELECT 'function', proname::text, '', false FROM pg_catalog.pg_proc
WHERE proname = 'dblink_connect' AND pg_catalog.has_function_privilege(oid, 'EXECUTE')
    AND pg_catalog.has_schema_privilege(pronamespace, 'USAGE')
