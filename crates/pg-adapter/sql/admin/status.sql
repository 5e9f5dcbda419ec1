SELECT root, state, token, role, label, host, pid, job,
       extract(epoch FROM since), extract(epoch FROM age),
       extract(epoch FROM last_probe_at), extract(epoch FROM last_probe_age), revoked, window_ms
FROM ownership.status
WHERE {root} IS NULL OR root = {root}
ORDER BY root, token NULLS LAST, since
