//! A directory that refuses the writes of a stale term.
//!
//! An owner can be paused between asking whether it is active and writing, so only the resource can
//! refuse a late write. Once a successor's [`DirectoryFence::open`] has returned, the kernel fails
//! every write, removal and link of the terms that it replaced, wherever they were paused.
//!
//! Readers need no fence: the files are ordinary files, and each appears whole or not at all.
//! The fence binds only those who write through it, on a local filesystem.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod blocking;
mod dir;
mod error;
mod fence;
mod layout;
mod opening;
mod path;
mod staged;
mod staging;
mod takeover;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use fence::DirectoryFence;
pub use ownership_core::{ParseSequencerError, Refusal, Sequencer};
pub use staged::StagedFile;
