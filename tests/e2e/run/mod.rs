//! `skillkey run`, with real clients against servers on loopback.

mod clients;
mod echoes;
mod network;
mod relay;
mod requests;
mod secrets;
pub mod server;
mod site;
mod start;
mod stop;
mod swaps;
pub mod trial;
mod upstream;
