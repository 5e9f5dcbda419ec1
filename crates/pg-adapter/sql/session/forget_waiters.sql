-- Another session has ended if its own lock can be had.
DELETE FROM ownership.waiter WHERE session IN (
    SELECT session FROM ownership.waiter
    WHERE session <> {session} AND pg_try_advisory_xact_lock_shared(session)
    LIMIT 100 FOR UPDATE SKIP LOCKED)
