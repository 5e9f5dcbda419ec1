//! The real binary against real PostgreSQL servers, each started by its test.

mod admin;
mod check;
mod common;
mod diagnose;
#[allow(dead_code)]
mod support;
