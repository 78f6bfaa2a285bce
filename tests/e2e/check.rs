//! `check`, offline.
