//! The kernel's part in enforcing a manifest.
