SELECT coalesce(pg_catalog.sum(pg_catalog.hashtext(version::text)), 0) FROM (
    SELECT xmin FROM pg_catalog.pg_proc WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_catalog.pg_depend
        WHERE refclassid = 'pg_catalog.pg_proc'::regclass AND refobjid >= 16384
    UNION ALL SELECT xmin FROM pg_catalog.pg_rewrite
    UNION ALL SELECT xmin FROM pg_catalog.pg_policy
    UNION ALL SELECT xmin FROM pg_catalog.pg_attrdef
    UNION ALL SELECT xmin FROM pg_catalog.pg_constraint WHERE conbin IS NOT NULL OR confrelid <> 0
    UNION ALL SELECT xmin FROM pg_catalog.pg_inherits
    UNION ALL SELECT xmin FROM pg_catalog.pg_trigger WHERE NOT tgisinternal
) objects (version)
