-- Closes or revokes another's term. The commit of any later term makes this one durable too.
SET LOCAL synchronous_commit = off;
SELECT ownership.{call};
SELECT ownership.trim_history({root})
