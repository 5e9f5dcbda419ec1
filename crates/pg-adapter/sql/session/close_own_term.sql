-- Committed before the locks are given back, so that a waiter who gets them finds the term closed.
-- Unless the record must be durable, a crash may undo it: that costs a successor one window.
BEGIN;
SELECT CASE WHEN NOT {durable} THEN set_config('synchronous_commit', 'off', true) END;
SELECT ownership.close_term({nonce}, {ending}, {loss}, {exit_status}, {grace_ms}, false);
COMMIT
