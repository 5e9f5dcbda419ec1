SELECT EXISTS (SELECT FROM pg_roles WHERE rolname::text = {role})
