//! Everything that acts for the skill runs here, so that one call ends all of it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::lock;

#[derive(Clone)]
pub struct Tasks(Arc<Mutex<Option<JoinSet<()>>>>);

impl Tasks {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(JoinSet::new()))))
    }

    /// Does nothing once the tasks have been stopped.
    pub fn spawn(&self, task: impl Future + Send + 'static) {
        if let Some(tasks) = lock(&self.0).as_mut() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(async { drop(task.await) });
        }
    }

    /// Gives each of the listener's connections a task.
    pub fn serve<F: Future + Send + 'static>(
        &self,
        listener: TcpListener,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) {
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
        let tasks = lock(&self.0).take();
        tasks.unwrap_or_default().shutdown().await;
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
