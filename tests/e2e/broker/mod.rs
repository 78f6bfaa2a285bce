//! The broker, through its commands and its HTTP API.

mod story;
