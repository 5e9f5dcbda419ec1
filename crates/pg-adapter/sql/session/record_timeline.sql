-- The old primary may have issued tokens that never reached this server. The commit of the next
-- term makes this durable before any lifted token is used.
SET LOCAL synchronous_commit = off;
UPDATE ownership.installation
SET lift = lift + (greatest({timeline} - timeline, 1)::bigint << 40), timeline = {timeline}
WHERE timeline IS DISTINCT FROM {timeline}
