-- The first 8 hex digits are the timeline. pg_control_checkpoint() lags behind a promotion.
SELECT pg_walfile_name(pg_current_wal_lsn())
