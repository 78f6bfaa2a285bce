//! Identity, TLS, limits, the way into Vault, and what an operator watches.

mod cluster;
mod fixtures;
mod jwt;
mod keys;
mod limits;
mod login;
mod openapi;
mod serving;
mod telemetry;
