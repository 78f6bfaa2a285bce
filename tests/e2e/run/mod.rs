//! The supervisor, through `run`.
