-- The server may not have noticed that the session's connection is gone.
SELECT pg_terminate_backend(backend)
FROM ownership.advisory_lock
WHERE key = {session} AND NOT pair AND exclusive AND granted
