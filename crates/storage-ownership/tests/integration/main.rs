//! The library against real PostgreSQL servers, each started by its test.

mod admin;
mod support;
mod takeover_policy;
