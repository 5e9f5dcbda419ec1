-- The term stays open, because its owner may still believe in it: a safe claim waits it out.
SELECT ownership.revoke_term(nonce, 'evicted', {grace_ms}), session
FROM ownership.open_term
WHERE root = {root} AND token = {token}
