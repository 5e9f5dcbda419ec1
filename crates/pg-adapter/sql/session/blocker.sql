-- Who holds a lock in a conflicting mode, or else who queues for it. An owner comes first.
WITH lock AS MATERIALIZED (
    SELECT * FROM ownership.advisory_lock
), claimant AS (
    SELECT own.backend, who.*
    FROM (SELECT session, label, host, pid, token FROM ownership.open_term
          UNION ALL
          SELECT session, label, host, pid, NULL FROM ownership.waiter) who
    JOIN lock own ON own.key = who.session AND NOT own.pair AND own.exclusive AND own.granted
)
SELECT coalesce(lock.backend, 0), label, host, pid, token
FROM lock LEFT JOIN claimant USING (backend)
WHERE key = {key} AND pair = {pair} AND (exclusive OR {exclusive})
  AND lock.backend IS DISTINCT FROM pg_backend_pid()
ORDER BY granted DESC, token NULLS LAST, waitstart
LIMIT 1
