//! The real binary against real PostgreSQL servers, each started by its test.

mod admin;
mod common;
#[allow(dead_code)]
mod support;
