SET LOCAL synchronous_commit = off;
INSERT INTO ownership.waiter (session, root, role, label, host, pid, since)
VALUES ({session}, {root}, {role}, {label}, {host}, {pid}, now())
