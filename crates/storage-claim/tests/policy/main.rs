//! Claiming and closing, on a fake clock and a mock session, at the default 2 s, 2 s and 8 s.

mod claiming;
mod closing;
mod mock;
mod waiting_out;
