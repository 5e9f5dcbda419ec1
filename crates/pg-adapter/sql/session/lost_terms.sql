SELECT nonce, label, host, pid, token, exclusive_keys, shared_keys, window_ms, takeover, revoked,
       (SELECT beat FROM ownership.beat b WHERE b.session = t.session)
FROM ownership.open_term t
-- A session has ended if its own lock can be had.
WHERE CASE WHEN root = {root} AND session <> {session}
           THEN pg_try_advisory_xact_lock_shared(session) END
LIMIT 100
