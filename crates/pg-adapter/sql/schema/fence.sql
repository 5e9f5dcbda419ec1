-- The SQL fence. Call it in the transaction that writes, before any savepoint that may be rolled
-- back. It returns the token if the term is open, and the term then stays open until the
-- transaction ends. It raises OW001 for a stale term, and OW002 for anything else.
CREATE FUNCTION ownership.fence(sequencer text)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given text := btrim(sequencer, E' \t\r\n');
    given_nonce text := split_part(given, ':', 5);
    open_token bigint;
BEGIN
    -- Whoever ends the term takes this lock exclusively first (see shut_fence). So either they wait
    -- for this transaction, or the read below comes after their commit.
    PERFORM pg_advisory_xact_lock_shared(hashtextextended(given_nonce, 0));

    IF current_setting('transaction_isolation') = 'read committed' THEN
        SELECT t.token INTO open_token FROM ownership.open_term t
        WHERE t.nonce = given_nonce AND t.sequencer = given
          AND t.revoked IS NULL AND t.exclusive_keys <> '{}';
    ELSE
        -- The snapshot may be older than that commit. Locking the row finds out.
        DECLARE
            detail text;
        BEGIN
            SELECT t.token INTO open_token FROM ownership.open_term t
            WHERE t.nonce = given_nonce AND t.sequencer = given
              AND t.revoked IS NULL AND t.exclusive_keys <> '{}'
            FOR SHARE;
        EXCEPTION WHEN serialization_failure THEN
            -- A changed row comes with no detail. With one, it is a conflict among the caller's own
            -- serializable transactions, which the caller should retry.
            GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
            IF detail <> '' THEN
                RAISE;
            END IF;
        END;
    END IF;

    RETURN coalesce(open_token, ownership.refuse(given));
END
$$;

-- Raises the error for a sequencer that did not pass the fence.
CREATE FUNCTION ownership.refuse(given text)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    field text[] := regexp_match(
        given, '^so1:([0-9a-f]{32}):([^:]+):([1-9][0-9]{0,18}):[0-9a-f]{32}:([0-9a-f.-]*)$');
    latest record;
BEGIN
    IF field IS NULL THEN
        RAISE SQLSTATE 'OW002' USING MESSAGE =
            format('%L is not a sequencer', left(given, 80));
    ELSIF field[1] <> (SELECT identity FROM ownership.installation) THEN
        RAISE SQLSTATE 'OW002' USING MESSAGE =
            'this sequencer was issued by another database; check the database URL';
    ELSIF field[4] = '' THEN
        RAISE SQLSTATE 'OW002' USING MESSAGE =
            format('token %s is a reader''s, and may not write', field[3]);
    END IF;

    -- The latest term of the same root that shares an exclusive barrier.
    SELECT t.root, t.token, t.sequencer INTO latest
    FROM (SELECT root, token, sequencer FROM ownership.open_term
          UNION ALL
          SELECT root, token, sequencer FROM ownership.closed_term) t
    WHERE starts_with(t.sequencer, format('so1:%s:%s:', field[1], field[2]))
      AND string_to_array(split_part(t.sequencer, ':', 6), '.') && string_to_array(field[4], '.')
    ORDER BY t.token DESC LIMIT 1;

    IF latest.token > field[3]::numeric THEN
        RAISE SQLSTATE 'OW001' USING MESSAGE =
            format('token %s of root "%s" is stale: the current token is %s',
                   field[3], latest.root, latest.token);
    ELSIF latest.sequencer = given THEN
        RAISE SQLSTATE 'OW001' USING MESSAGE =
            format('token %s of root "%s" is stale: its term has ended, and this transaction '
                   'sees no later token', field[3], latest.root);
    END IF;
    RAISE SQLSTATE 'OW002' USING MESSAGE =
        format('token %s belongs to no term that this transaction can see: the sequencer was '
               'altered, its term is long over, or the database was restored', field[3]);
END
$$;
