-- How many standbys a claim's commit waits for, how many can answer, and how many are connected.
SELECT CASE WHEN names = '' OR current_setting('synchronous_commit') = 'local' THEN 0
            ELSE coalesce(substring(names FROM '^(?:first|any)?\s*(\d+)\s*\(')::integer, 1) END,
       -- Without pg_read_all_stats a standby's state is NULL, and only its name tells.
       (SELECT count(*) FROM pg_stat_replication
        WHERE coalesce(sync_state IN ('sync', 'quorum'), ARRAY['*', lower(application_name)] && ARRAY(
            SELECT coalesce(name[1], name[2])
            FROM regexp_matches(names, '"([^"]*)"|([^\s,()"]+)', 'g') name))),
       (SELECT count(*) FROM pg_stat_replication)
FROM lower(btrim(current_setting('synchronous_standby_names'))) names
