//! Plans, claiming and the once-only lifecycle.
