SET LOCAL synchronous_commit = off;
SELECT ownership.trim_history({root})
