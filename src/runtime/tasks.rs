//! Everything that acts for the skill runs here, so that one call ends all of it.
//!
//! It has a thread of its own, so that a skill which keeps it busy cannot put off being killed.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::sockopt::set_tcp_congestion;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::sync::lock;

#[derive(Clone)]
pub struct Tasks(Arc<Shared>);

struct Shared {
    running: Mutex<Option<JoinSet<()>>>,
    runtime: Handle,
    /// The thread ends when this is dropped.
    _lifeline: oneshot::Sender<()>,
}

impl Tasks {
    pub fn new() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (_lifeline, dropped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().spawn(move || runtime.block_on(dropped))?;
        let running = Mutex::new(Some(JoinSet::new()));
        Ok(Self(Arc::new(Shared { running, runtime: handle, _lifeline })))
    }

    /// Does nothing once the tasks have been stopped.
    pub fn spawn(&self, task: impl Future + Send + 'static) {
        if let Some(tasks) = lock(&self.0.running).as_mut() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn_on(async { drop(task.await) }, &self.0.runtime);
        }
    }

    /// Gives each of the listener's connections a task.
    pub fn serve<F: Future + Send + 'static>(
        &self,
        listener: TcpListener,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) {
        // Loopback has no congestion, and where BBR is the default, its pacing only costs time.
        let _ = set_tcp_congestion(&listener, "reno");
        let tasks = self.clone();
        self.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        // Without this, each small exchange waits about 40 ms for an ACK.
                        let _ = stream.set_nodelay(true);
                        tasks.spawn(serve(stream));
                    }
                    // Out of descriptors, until some connection ends.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
    }

    /// Returns once every task has been dropped, and its connections with it.
    pub async fn stop(&self) {
        let tasks = lock(&self.0.running).take();
        tasks.unwrap_or_default().shutdown().await;
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
