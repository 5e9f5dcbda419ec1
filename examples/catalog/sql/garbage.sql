-- The next batch of cleanup's work, after the id $1. $2 is the seconds until work counts as abandoned.
SELECT id, 'upload', false FROM upload
WHERE id > $1 AND touched_at < now() - make_interval(secs => $2)
UNION ALL
SELECT id, state, publishing FROM blob
WHERE id > $1 AND state <> 'live'
  AND (state = 'dead' OR created_at < now() - make_interval(secs => $2))
ORDER BY id LIMIT 500
