-- Unless the record must be durable, a crash may undo it: that costs a successor one window.
BEGIN;
{unless_durable}
SELECT ownership.close_term({nonce}, {ending}, {loss}, {exit_status}, {grace_ms}, false);
COMMIT;
-- After the commit, so that a waiter who gets the locks finds the term closed.
SELECT pg_advisory_unlock_all();
-- If a successor has the lock now, let it open its term before this backend exits. The exit takes
-- longer than the hand-over, and on a small server they compete for a core.
SELECT CASE WHEN NOT {barrier_is_free} THEN pg_sleep(0.002) END
