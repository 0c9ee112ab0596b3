//! Shares numbered pieces of work among threads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result, guarded};

/// Each thread folds the pieces that it takes into its own state, and then ends that.
pub fn fold<S: Default, T: Send>(
    threads: usize,
    count: usize,
    step: impl Fn(&mut S, usize) -> Result<()> + Sync,
    end: impl Fn(S) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let take_pieces = || {
        let mut state = S::default();
        let mut pieces = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&piece| piece < count);
        pieces.try_for_each(|piece| step(&mut state, piece))?;
        end(state)
    };
    let work = || guarded(take_pieces).inspect_err(|_| next.store(count, Relaxed));
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads.min(count)).map(|_| scope.spawn(work)).collect();
        let own = work();
        let joined = helpers
            .into_iter()
            .map(|helper| helper.join().map_err(|_| Error::system("a thread failed"))?);
        joined.chain([own]).collect()
    })
}

/// The results, in the order of the pieces.
pub fn map<T: Send>(
    threads: usize,
    count: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let step = |done: &mut Vec<_>, piece| work(piece).map(|result| done.push((piece, result)));
    let mut done: Vec<_> = fold(threads, count, step, Ok)?.into_iter().flatten().collect();
    done.sort_by_key(|(piece, _)| *piece);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A panic becomes an error of its own, so one under the lock need not spread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
