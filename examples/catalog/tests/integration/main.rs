//! The gate: real processes of the service, a real PostgreSQL and an HTTP client.
