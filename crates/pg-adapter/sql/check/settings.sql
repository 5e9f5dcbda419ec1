-- Overrides the role's defaults, and keeps the check from writing.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET statement_timeout = 0;
SET lock_timeout = {timeout_ms};
SET idle_session_timeout = {timeout_ms};
SET search_path = pg_catalog, pg_temp;
SET standard_conforming_strings = on;
SET default_transaction_isolation = 'read committed';
SET default_transaction_read_only = on
