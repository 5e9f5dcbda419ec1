SELECT nonce, label, host, pid, token, exclusive_keys, shared_keys, window_ms, takeover, revoked,
       (SELECT beat FROM ownership.beat b WHERE b.session = t.session)
FROM ownership.open_term t
WHERE exclusive_keys && {all_keys} OR shared_keys && {exclusive_keys}
