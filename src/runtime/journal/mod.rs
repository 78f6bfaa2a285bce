//! What happens in a run, told to the person at the terminal and to the ledger.
//!
//! Recording never waits, so neither a flood nor a stalled reader can hold up a revocation.

mod reporter;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Mutex;

use tokio::sync::{Notify, mpsc};

use super::redact::Redactor;
use crate::ledger::{Block, BlockKind, CredentialId, RunEvent};
use crate::manifest::{FieldName, VaultPath};
use crate::policy::Denied;
use crate::secret::Secret;
use crate::sync::lock;

pub use reporter::Reporter;

/// Past this many different blocks, the rest are counted but not printed.
const MAX_PRINTED: usize = 100;
/// Past this many different targets, the ledger gets the rest as one.
const MAX_NAMED: usize = 1000;
const OTHERS: &str = "(others)";
const MAX_TEXT_CHARS: usize = 300;

pub struct Journal {
    state: Mutex<State>,
    has_news: Notify,
}

/// What was refused, its target, and why.
type BlockKey = (BlockKind, String, String);

struct State {
    redactor: Redactor,
    /// Closed when the run ends.
    terminal: Option<mpsc::UnboundedSender<String>>,
    named_blocks: BTreeSet<BlockKey>,
    warnings: BTreeSet<String>,
    unprinted: u64,
    blocks: BTreeMap<BlockKey, u64>,
    /// By path, field and host.
    secret_uses: BTreeMap<(VaultPath, FieldName, String), u64>,
    leases: Vec<RunEvent>,
}

impl Journal {
    /// Also returns the lines for the terminal.
    pub fn new(redactor: Redactor) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (terminal, lines) = mpsc::unbounded_channel();
        let state = State {
            redactor,
            terminal: Some(terminal),
            named_blocks: BTreeSet::new(),
            warnings: BTreeSet::new(),
            unprinted: 0,
            blocks: BTreeMap::new(),
            secret_uses: BTreeMap::new(),
            leases: Vec::new(),
        };
        (Self { state: Mutex::new(state), has_news: Notify::new() }, lines)
    }

    /// For a secret that the skill holds, and so could put in a target.
    pub fn never_record(&self, secret: &Secret) {
        lock(&self.state).redactor.learn(secret.clone());
    }

    pub fn tell(&self, line: impl Display) {
        lock(&self.state).tell(line);
    }

    /// Tells of trouble that is no refusal, once however often it comes.
    pub fn warn(&self, line: impl Display) {
        let mut state = lock(&self.state);
        let line = state.fit(line);
        if state.warnings.len() < MAX_PRINTED && state.warnings.insert(line.clone()) {
            state.tell(line);
        }
    }

    /// Makes a text fit for the ledger.
    pub fn fit(&self, text: impl Display) -> String {
        lock(&self.state).fit(text)
    }

    pub fn secret_used(&self, path: &VaultPath, field: &FieldName, host: impl Display) {
        let key = (path.clone(), field.clone(), host.to_string());
        *lock(&self.state).secret_uses.entry(key).or_default() += 1;
        self.has_news.notify_one();
    }

    pub fn block(&self, kind: BlockKind, target: impl Display, denied: &Denied) {
        let mut state = lock(&self.state);
        let mut key = (kind, state.fit(target), state.fit(&denied.reason));
        if state.named_blocks.contains(&key) {
            state.unprinted += 1;
        } else if state.named_blocks.len() < MAX_PRINTED {
            let line = format!("blocked {kind} {}: {}", key.1, state.fit(denied));
            state.tell(line);
            state.named_blocks.insert(key.clone());
        } else if state.named_blocks.len() < MAX_NAMED {
            state.unprinted += 1;
            state.named_blocks.insert(key.clone());
        } else {
            state.unprinted += 1;
            key = (kind, OTHERS.into(), format!("the run has had {MAX_NAMED} different blocks"));
        }
        *state.blocks.entry(key).or_default() += 1;
        self.has_news.notify_one();
    }

    pub fn lease(&self, credential_id: &CredentialId, path: &str, lease_id: &str) {
        let mut state = lock(&self.state);
        match (path.parse(), lease_id.parse()) {
            (Ok(path), Ok(lease_id)) => {
                let credential_id = credential_id.clone();
                state.leases.push(RunEvent::Lease { credential_id, path, lease_id });
                self.has_news.notify_one();
            }
            (Err(why), _) | (_, Err(why)) => {
                state.tell(format_args!("cannot record the lease from {path}: {why}"));
            }
        }
    }

    /// Prints the last line there will be.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        if let count @ 1.. = state.unprinted {
            state.tell(format_args!("{count} more blocked; `skillkey ledger list` has the counts"));
        }
        state.terminal = None;
    }

    /// Everything since the last call.
    fn take(&self) -> Vec<RunEvent> {
        let mut state = lock(&self.state);
        let mut events = std::mem::take(&mut state.leases);
        events.extend(std::mem::take(&mut state.blocks).into_iter().map(
            |((access, target, reason), count)| {
                RunEvent::Blocked(Block { access, target, reason, count })
            },
        ));
        events.extend(std::mem::take(&mut state.secret_uses).into_iter().map(
            |((path, field, host), count)| RunEvent::SecretUsed {
                path,
                field: field.to_string(),
                host,
                count,
            },
        ));
        events
    }
}

impl State {
    fn tell(&self, line: impl Display) {
        if let Some(terminal) = &self.terminal {
            let _ = terminal.send(format!("skillkey: {line}"));
        }
    }

    /// Redacts before it cuts, or half a secret would stay.
    fn fit(&self, text: impl Display) -> String {
        self.redactor.text(&text.to_string()).chars().take(MAX_TEXT_CHARS).collect()
    }
}
