-- Whether this role may terminate backends at all, and the roles that can call the SQL fence but
-- whose backends it may not terminate. Superusers are left out: every server has one.
SELECT has_function_privilege('pg_terminate_backend(integer, bigint)', 'EXECUTE'),
       string_agg(quote_ident(rolname), ', ' ORDER BY rolname)
FROM pg_roles r
WHERE rolcanlogin AND NOT rolsuper
  AND has_database_privilege(r.oid, current_database(), 'CONNECT')
  AND has_schema_privilege(r.oid, to_regnamespace('ownership'), 'USAGE')
  AND NOT pg_has_role(r.oid, 'USAGE') AND NOT pg_has_role('pg_signal_backend', 'USAGE')
