//! Ownership of a storage root.
