//! Why a command stopped, and the exit status that tells a script so.

use std::fmt::Display;

use serde::Serialize;

use crate::api::{Code, Problem};
use crate::text::Invalid;
use crate::vault::VaultError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Refused, or there are findings.
    Refused = 1,
    Usage = 2,
    /// The broker, Vault or the database cannot be reached.
    Unavailable = 3,
    /// `run` could not start its command.
    CannotStart = 125,
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug, Serialize)]
pub struct Failure {
    #[serde(skip)]
    pub exit: Exit,
    pub code: String,
    /// One line, which may hold text from a skill.
    pub detail: String,
}

impl Failure {
    pub fn refused(code: &str, detail: impl Display) -> Self {
        Self { exit: Exit::Refused, code: code.into(), detail: detail.to_string() }
    }

    pub fn usage(detail: impl Display) -> Self {
        Self { exit: Exit::Usage, code: "usage".into(), detail: detail.to_string() }
    }

    pub fn unavailable(code: &str, detail: impl Display) -> Self {
        Self { exit: Exit::Unavailable, code: code.into(), detail: detail.to_string() }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let exit = if problem.is_transient() { Exit::Unavailable } else { Exit::Refused };
        Self { exit, code: problem.code, detail: problem.detail }
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Self::usage(invalid)
    }
}

impl From<VaultError> for Failure {
    /// Here the token is the user's own, so a denial is a refusal and not an outage.
    fn from(error: VaultError) -> Self {
        let problem = Problem::from(error);
        match problem.is(Code::VaultDenied) {
            true => Self::refused(&problem.code, problem.detail),
            false => problem.into(),
        }
    }
}
