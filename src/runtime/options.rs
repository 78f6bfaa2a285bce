//! What the operator can say about a run.

use std::num::NonZeroU32;
use std::path::PathBuf;

use super::egress::{Pin, Roots};
use super::sandbox::Limits;
use crate::manifest::Ttl;

#[derive(Default, clap::Args)]
pub struct Options {
    /// The folder to run in, and that ${WORKSPACE} stands for [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Keep taking fresh credentials for this long, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = Ttl::parse_seconds)]
    pub for_seconds: Option<NonZeroU32>,
    /// Reach an allowed host at this address, which may be an internal one
    #[arg(long, value_name = "HOST:PORT:ADDR[:PORT]")]
    pub resolve: Vec<Pin>,
    /// Trust the certificates in this PEM file beside the system's
    #[arg(long, value_name = "FILE")]
    pub upstream_ca: Vec<Roots>,
    #[command(flatten)]
    pub limits: Limits,
}

impl Options {
    /// For the ledger.
    pub(super) fn recorded(&self) -> impl Iterator<Item = String> {
        let Limits { timeout, max_memory, max_processes } = self.limits;
        let limits = [
            self.for_seconds.map(|seconds| format!("--for={seconds}s")),
            timeout.map(|time| format!("--timeout={}", humantime::format_duration(time))),
            max_memory.map(|bytes| format!("--max-memory={}K", bytes >> 10)),
            max_processes.map(|count| format!("--max-processes={count}")),
        ];
        let pins = self.resolve.iter().map(|pin| format!("--resolve={pin}"));
        let roots =
            self.upstream_ca.iter().map(|it| format!("--upstream-ca={}", it.path.display()));
        pins.chain(roots).chain(limits.into_iter().flatten())
    }
}
