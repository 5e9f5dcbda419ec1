//! Tests against real servers, which each test starts for itself.

mod connect;
