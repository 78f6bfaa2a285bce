//! The relay between an MCP client and the server in the sandbox.
//!
//! Each direction has a thread that blocks on its pipe. So nothing is changed about the streams
//! that we share with the client, and no client or server can hold up the order to stop.

mod calls;
pub(super) mod message;
mod readings;
mod session;

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use rustix::stdio::{dup2_stdin, dup2_stdout, stdin, stdout};
use tokio::sync::oneshot;

use self::calls::Calls;
use self::message::each_line;
use self::session::{Session, Step};
use super::journal::Journal;
use crate::api::{MandateQuery, Problem};
use crate::client::Client;
use crate::gate::Keeper;
use crate::manifest::Skill;
use crate::sync::lock;

/// How long a server's last replies wait for a client that does not read.
const LAST_PATIENCE: Duration = Duration::from_secs(10);
/// Refusals that wait for a server to read them. Past this many, they are dropped.
const MAX_REFUSALS: usize = 64;

/// The operator's ceiling on `--for`. A refusal is left to the start of the run, which records it.
pub async fn longest_run(client: &Client, skill: &Skill) -> Result<Option<NonZeroU32>, Problem> {
    let version = MandateQuery { manifest_hash: Some(skill.hash.clone()) };
    match client.mandate(&skill.id, &version).await {
        Ok(reply) => Ok(NonZeroU32::new(reply.max_run_seconds)),
        Err(refusal) if refusal.status == 403 => Ok(None),
        Err(problem) => Err(problem),
    }
}

pub struct Relay {
    /// Closed once all that the server wrote has been passed on.
    drained: oneshot::Receiver<()>,
}

impl Relay {
    /// Puts pipes in the place of standard input and output, which the sandbox then takes over.
    pub fn interpose(keeper: Keeper, journal: Arc<Journal>) -> io::Result<Self> {
        let from_client = File::from(stdin().try_clone_to_owned()?);
        let to_client = Arc::new(Mutex::new(File::from(stdout().try_clone_to_owned()?)));
        let ((servers_input, to_server), (from_server, servers_output)) =
            (io::pipe()?, io::pipe()?);
        dup2_stdin(servers_input).and(dup2_stdout(servers_output))?;
        let to_server = ToServer(Arc::new(Mutex::new(Some(to_server))));
        let session = Arc::new(Session::new(Calls::start(keeper, journal.clone()), journal));

        let (inward, client, server) = (session.clone(), to_client.clone(), to_server.clone());
        spawn(move || {
            each_line(from_client, |line| match inward.client_says(line) {
                Step::Pass(message) => server.send(&message),
                Step::Answer(message) => lock(&client).write_all(&message),
                Step::Drop => Ok(()),
            });
            server.close();
        })?;

        // A server that writes without reading must not block the thread that reads from it.
        let (refusals, queue) = mpsc::sync_channel::<Vec<u8>>(MAX_REFUSALS);
        spawn(move || _ = queue.iter().try_for_each(|message| to_server.send(&message)))?;
        let (running, drained) = oneshot::channel();
        spawn(move || {
            let _until_drained = running;
            each_line(from_server, |line| match session.server_says(line) {
                Step::Pass(message) => lock(&to_client).write_all(&message),
                Step::Answer(message) => refusals.try_send(message).or(Ok(())),
                Step::Drop => Ok(()),
            });
        })?;
        Ok(Self { drained })
    }

    pub async fn drain(self) {
        let _ = tokio::time::timeout(LAST_PATIENCE, self.drained).await;
    }
}

#[derive(Clone)]
struct ToServer(Arc<Mutex<Option<PipeWriter>>>);

impl ToServer {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        lock(&self.0).as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(message)
    }

    /// The end of its input is what tells a server to exit.
    fn close(&self) {
        lock(&self.0).take();
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(work).map(drop)
}
