//! The gate: real processes of the service, a real PostgreSQL and an HTTP client.

mod cleanup;
mod failover;
mod http;
mod lifecycle;
mod objects;
mod site;
