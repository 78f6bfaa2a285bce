//! Locking what threads share, and sharing what tasks fetch.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::OnceCell;

/// No update under our locks can be left half done, so a panic elsewhere spoils nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One fetch at a time. All who ask while it is under way share the next, so that no answer is
/// older than its question.
pub struct SharedFetch<T> {
    turn: tokio::sync::Mutex<()>,
    next: Mutex<Arc<OnceCell<T>>>,
}

impl<T> Default for SharedFetch<T> {
    fn default() -> Self {
        Self { turn: tokio::sync::Mutex::default(), next: Mutex::default() }
    }
}

impl<T: Clone> SharedFetch<T> {
    pub async fn get(&self, fetch: impl Future<Output = T>) -> T {
        let answer = lock(&self.next).clone();
        let in_turn = || async {
            let _turn = self.turn.lock().await;
            *lock(&self.next) = Arc::default();
            fetch.await
        };
        answer.get_or_init(in_turn).await.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn those_who_come_during_a_fetch_share_the_next() {
        let (shared, fetches) = (SharedFetch::default(), Cell::new(0));
        let fetch = || async {
            fetches.update(|count| count + 1);
            tokio::task::yield_now().await;
            fetches.get()
        };
        assert_eq!(join_all((0..4).map(|_| shared.get(fetch()))).await, [1, 2, 2, 2]);
        assert_eq!(shared.get(fetch()).await, 3);
    }
}
