//! Lets a few requests of one kind run at once, so that a flood of them crowds out no other kind.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::Result;
use crate::api::Code;

const MAX_WAIT: Duration = Duration::from_secs(20);

pub(super) struct Queue {
    what: &'static str,
    turns: Places,
    waiting: Places,
}

struct Places {
    free: Semaphore,
    all: usize,
}

impl Places {
    fn new(all: usize) -> Self {
        Self { free: Semaphore::new(all), all }
    }

    fn taken(&self) -> usize {
        self.all - self.free.available_permits()
    }
}

impl Queue {
    pub fn new(what: &'static str, at_once: usize, may_wait: usize) -> Self {
        Self { what, turns: Places::new(at_once), waiting: Places::new(may_wait) }
    }

    pub fn under_way(&self) -> usize {
        self.turns.taken()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.taken()
    }

    pub async fn turn(&self) -> Result<SemaphorePermit<'_>> {
        let overloaded = || {
            Code::Overloaded
                .because(format_args!("too many {} are under way; try again", self.what))
        };
        let _place = self.waiting.free.try_acquire().map_err(|_| overloaded())?;
        let turn = tokio::time::timeout(MAX_WAIT, self.further_turn()).await;
        turn.ok().flatten().ok_or_else(overloaded)
    }

    /// For work whose answer has begun, and so can no longer be refused.
    pub async fn further_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.free.acquire().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn past_the_turns_callers_wait_in_order_and_past_the_queue_they_are_refused_at_once() {
        let queue = Queue::new("calls", 1, 3);
        let turn = queue.turn().await.unwrap();
        let mut waiting = [(); 3].map(|()| Box::pin(queue.turn()));
        assert!(waiting.iter_mut().all(|call| call.now_or_never().is_none()));
        assert_eq!((queue.under_way(), queue.waiting()), (1, 3));
        assert!(queue.turn().now_or_never().unwrap().unwrap_err().is(Code::Overloaded));
        let mut begun = Box::pin(queue.further_turn());
        assert!((&mut begun).now_or_never().is_none());
        drop(turn);
        assert!((&mut waiting[1]).now_or_never().is_none());
        assert!((&mut waiting[0]).now_or_never().unwrap().is_ok());
        drop(waiting);
        assert!(begun.now_or_never().unwrap().is_some());
        assert_eq!((queue.under_way(), queue.waiting()), (0, 0));
    }
}
