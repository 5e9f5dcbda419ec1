//! The directory fence.
