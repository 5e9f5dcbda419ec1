-- Installs the ownership schema unless it is there. Safe to run again, and from many sessions at
-- once: the check must be made in a transaction that begins after the lock is held.
BEGIN;
SELECT pg_catalog.pg_advisory_lock(8031045813458069874::pg_catalog.int8);
COMMIT;

BEGIN;
SET LOCAL search_path = pg_catalog, pg_temp;
-- The first claim's commit carries this one to any synchronous standby.
SET LOCAL synchronous_commit = local;
DO $install$
BEGIN
IF to_regclass('ownership.installation') IS NOT NULL THEN
    RETURN;
END IF;
-- A role without CREATE on the database can install into an empty schema that was made for it.
IF to_regnamespace('ownership') IS NULL THEN
    CREATE SCHEMA ownership;
ELSIF EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass
              AND refobjid = to_regnamespace('ownership') AND deptype = 'n') THEN
    RAISE duplicate_schema USING MESSAGE =
        'a schema named ownership holds other objects; rename it, or use another database';
END IF;
REVOKE ALL ON SCHEMA ownership FROM PUBLIC;

{objects}
END
$install$;
COMMIT;

SELECT pg_catalog.pg_advisory_unlock(8031045813458069874::pg_catalog.int8);
