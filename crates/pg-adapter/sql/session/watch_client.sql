-- A backend that waits for a lock would not notice that its client has gone. Some platforms refuse.
DO $$ BEGIN SET client_connection_check_interval = 250; EXCEPTION WHEN invalid_parameter_value THEN END $$;
