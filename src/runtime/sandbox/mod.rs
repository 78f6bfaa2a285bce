//! The kernel's part in enforcing a manifest.
//!
//! ```text
//! let empty = sandbox::boot()?;          // first, as it goes on while the skill is hashed
//! let booting = empty.fill(snapshot)?;
//! let (mut sandbox, sockets) = booting.start(spec).await?;
//! loop {
//!     match sandbox.next().await {       // in a `select!`; `sandbox.kill().await` on revocation
//!         Event::Denied(denial) => …,
//!         Event::Exited(status) => break,
//!     }
//! }
//! ```
//!
//! From `start` on, the sandbox handles this process's signals and passes them to the command.
//!
//! bubblewrap makes the namespaces and starts this same program in them as process 1: [`init`].
//! The supervisor turns the manifest into a [`plan`] and sends it over the [`wire`]. Init builds
//! the file system that the plan describes, starts the command under Landlock and seccomp, and
//! stays to answer the system calls that seccomp holds back.

mod boot;
mod bwrap;
mod doctor;
mod grants;
mod guarded;
mod handle;
mod init;
mod paths;
mod plan;
mod spec;
mod system;
mod toolchains;
mod wire;

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub use boot::{Booting, Empty, boot};
pub use doctor::{Check, diagnose};
pub use handle::{KILLED, Sandbox};
pub use init::init_if_requested;
pub use spec::{Limits, Spec, Workspace};

/// Holds all that is skillkey's own inside the sandbox.
const OWN_DIR: &str = "/skillkey";
/// The host's file system, until the command starts.
const HOST_DIR: &str = "/skillkey/host";
const HOME_DIR: &str = "/skillkey/home";
const SKILL_DIR: &str = "/skillkey/skill";
/// Where the files of secrets go, as `$SKILLKEY_SECRETS_DIR`.
pub const SECRETS_DIR: &str = "/skillkey/secrets";

/// Why there is no sandbox, and what to do about it.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Error {
    pub cause: String,
    pub fix: String,
}

impl Error {
    fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}

trait During<T> {
    /// For a step that fails only on an unfit machine. `action` follows "cannot".
    fn during(self, action: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> During<T> for Result<T, E> {
    fn during(self, action: impl Display) -> Result<T, Error> {
        self.map_err(|error| {
            Error::new(format!("cannot {action}: {error}"), "run `skillkey doctor` on this machine")
        })
    }
}

/// Something that the skill tried and was refused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Denial {
    pub kind: DenialKind,
    /// A path, an address or a limit's option. The skill chooses this text.
    pub target: String,
    pub reason: String,
    /// The manifest entry that would allow it, if any would.
    pub allow_with: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum DenialKind {
    Program,
    File,
    /// A TCP connection to an `IP:PORT` where the supervisor does not listen.
    Address,
    Limit,
}

#[derive(Debug)]
pub enum Event {
    Denied(Denial),
    /// The command's status, or 128 and its signal. No process of the run is left.
    Exited(u8),
}

/// Bound inside the sandbox, in the order of the [`Spec`].
pub struct Sockets {
    pub tcp: Vec<tokio::net::TcpListener>,
    pub udp: Vec<tokio::net::UdpSocket>,
}
