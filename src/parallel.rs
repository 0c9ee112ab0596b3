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
    side_by_side(threads.min(count), work)
}

/// Does the same work on so many threads, of which the caller's is one.
pub fn side_by_side<T: Send>(
    threads: usize,
    work: impl Fn() -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(&work)).collect();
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

/// As [`map`], for a few system calls on each of some files. Only many files are worth a thread.
pub fn map_files<F: Sync, T: Send>(
    files: &[F],
    work: impl Fn(&F) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let batches = Vec::from_iter(files.chunks(256));
    let threads = if batches.len() > 1 { cores() } else { 1 };
    let done = map(threads, batches.len(), |at| {
        batches[at].iter().map(&work).collect::<Result<Vec<T>>>()
    })?;
    Ok(done.into_iter().flatten().collect())
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A panic becomes an error of its own, so one under the lock need not spread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
