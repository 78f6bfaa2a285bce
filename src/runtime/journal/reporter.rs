//! Carries the journal to the broker, each event exactly once.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::Journal;
use crate::api::{Problem, RunReport};
use crate::client::Client;
use crate::ledger::{RunEvent, RunId, RunOutcome};

const EVENTS_PER_REPORT: usize = 100;
/// A busy run reports less often, with higher counts, so that it cannot swell the ledger.
const PAUSE: Duration = Duration::from_millis(500);
const PAUSE_PER_EVENT: Duration = Duration::from_millis(50);
/// How long the end of a run waits for a broker that has gone away.
const LAST_PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(100);

pub struct Reporter<'a> {
    client: &'a Client,
    run: &'a RunId,
    journal: &'a Journal,
    next_number: NonZeroU32,
    /// A report stays here, unchanged, until the broker has acknowledged it.
    outbox: VecDeque<RunReport>,
}

impl<'a> Reporter<'a> {
    pub fn new(client: &'a Client, run: &'a RunId, journal: &'a Journal) -> Self {
        Self { client, run, journal, next_number: NonZeroU32::MIN, outbox: VecDeque::new() }
    }

    /// Safe to cancel.
    pub async fn keep_reporting(&mut self) -> ! {
        loop {
            self.journal.has_news.notified().await;
            let events = self.journal.take();
            let pause = PAUSE + PAUSE_PER_EVENT * events.len().try_into().unwrap_or(u32::MAX);
            self.enqueue(&events);
            while self.send().await.is_err() {
                sleep(PAUSE).await;
            }
            sleep(pause).await;
        }
    }

    /// Ends the run, at which the broker releases its credentials.
    pub async fn finish(mut self, outcome: RunOutcome) -> Result<(), String> {
        let events = self.journal.take();
        let (earlier, last) = events.split_at(events.len().saturating_sub(EVENTS_PER_REPORT));
        self.enqueue(earlier);
        self.push(last, Some(outcome));
        let deadline = Instant::now() + LAST_PATIENCE;
        loop {
            match timeout_at(deadline, self.send()).await {
                Ok(Err(problem)) if problem.is_transient() && Instant::now() + RETRY < deadline => {
                    sleep(RETRY).await;
                }
                Ok(sent) => return sent.map_err(|problem| problem.detail),
                Err(_) => return Err("the broker does not answer".into()),
            }
        }
    }

    fn enqueue(&mut self, events: &[RunEvent]) {
        events.chunks(EVENTS_PER_REPORT).for_each(|events| self.push(events, None));
    }

    fn push(&mut self, events: &[RunEvent], end: Option<RunOutcome>) {
        self.outbox.push_back(RunReport { number: self.next_number, events: events.to_vec(), end });
        self.next_number = self.next_number.saturating_add(1);
    }

    async fn send(&mut self) -> Result<(), Problem> {
        while let Some(report) = self.outbox.front() {
            self.client.report_run(self.run, report).await?;
            self.outbox.pop_front();
        }
        Ok(())
    }
}
