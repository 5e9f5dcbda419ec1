-- Puts a namesake in public of every function, operator and type that the library could resolve
-- there, and of pg_locks. Using any of them fails.
DO $$
DECLARE
    fail constant text := 'LANGUAGE plpgsql AS $f$ BEGIN RAISE ''a shadow was called''; END $f$';
    operands constant regtype[] := '{int4, int8, numeric, text, name, oid, bool, text[], interval}';
    original record;
BEGIN
    FOR original IN
        SELECT proname, oidvectortypes(proargtypes) AS arguments, prorettype::regtype AS result
        FROM pg_proc
        WHERE proname ~ '^pg_.*advisory|^pg_(backend_pid|terminate_backend|is_in_recovery)$'
           OR proname ~ '^pg_(walfile_name|current_wal_lsn)$|^(set_config|current_setting)$'
           OR proname ~ '^(now|clock_timestamp|to_reg.*|hashtextextended|split_part|btrim|left)$'
           OR proname ~ '^(replace|gen_random_uuid|current_database)$'
    LOOP
        EXECUTE format('CREATE FUNCTION public.%I(%s) RETURNS %s %s',
                       original.proname, original.arguments, original.result, fail);
    END LOOP;
    -- A closer match wins wherever public is in the path.
    EXECUTE 'CREATE FUNCTION public.pg_advisory_lock(int) RETURNS void ' || fail;
    EXECUTE 'CREATE FUNCTION public.pg_try_advisory_lock(int) RETURNS bool ' || fail;
    EXECUTE 'CREATE FUNCTION public.concat(text, bigint, text) RETURNS text ' || fail;

    FOR original IN
        SELECT oid, oprname, oprleft::regtype, oprright::regtype, oprresult::regtype
        FROM pg_operator
        WHERE oprname IN ('=', '<>', '<=', '>', '+', '-', '<<', '|')
          AND oprleft = ANY (operands::oid[]) AND oprright = ANY (operands::oid[])
    LOOP
        EXECUTE format('CREATE FUNCTION public.operator_%s(%s, %s) RETURNS %s %s',
                       original.oid, original.oprleft, original.oprright, original.oprresult, fail);
        EXECUTE format('CREATE OPERATOR public.%s (FUNCTION = operator_%s, LEFTARG = %s, RIGHTARG = %s)',
                       original.oprname, original.oid, original.oprleft, original.oprright);
    END LOOP;
    EXECUTE 'CREATE FUNCTION public.overlap(text[], text[]) RETURNS bool ' || fail;
    CREATE OPERATOR public.&& (FUNCTION = overlap, LEFTARG = text[], RIGHTARG = text[]);
END
$$;
CREATE DOMAIN public.int8 AS bigint CHECK (false);
CREATE DOMAIN public.text AS pg_catalog.text CHECK (false);
CREATE TABLE public.pg_locks ();
