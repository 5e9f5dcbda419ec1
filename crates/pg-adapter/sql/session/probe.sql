-- Requests between probes shorten this to what is left of the window.
SET idle_session_timeout = {window_ms};
SET LOCAL synchronous_commit = off;
UPDATE ownership.beat SET beat = beat + 1, probed_at = now()
WHERE session = {session} AND NOT stopped AND {locks_held}
RETURNING true
