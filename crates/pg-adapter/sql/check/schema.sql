-- Whether the schema is installed, whether this role may use it or install it, and whether it holds
-- anything. It is looked up in the catalog, since naming anything in it takes a privilege.
SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'installation'),
       coalesce(has_schema_privilege(n.oid, 'USAGE'), false),
       coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE'),
                has_database_privilege(current_database(), 'CREATE')),
       current_user,
       EXISTS (SELECT FROM pg_depend
               WHERE refclassid = 'pg_namespace'::regclass AND refobjid = n.oid AND deptype = 'n')
FROM (SELECT) one LEFT JOIN pg_namespace n ON n.nspname = 'ownership'
