SET LOCAL synchronous_commit = off;
UPDATE ownership.beat SET beat = beat + 1, probed_at = now()
WHERE session = {session} AND {locks_held}
RETURNING true
