//! Hands out chunks, and lets those that change the schema or fail do so in source order.
//!
//! A chunk that changes nothing needs no turn: whatever earlier chunks add, its values would go
//! to the same columns. The exception is a column that changes type, which spoils the pass unless
//! its files can be widened.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};
use crate::format::{Chunk, Chunks};
use crate::parallel::lock;
use crate::schema::Family;

pub struct Turns<'a> {
    /// The reader, and how many chunks it has given; none once it has failed.
    reader: Mutex<(Chunks<'a>, Option<u64>)>,
    state: Mutex<State>,
    moved: Condvar,
    /// How far in a spoilt pass is still abandoned at once.
    spare_bytes: u64,
}

#[derive(Default)]
struct State {
    family: Arc<Family>,
    /// The first chunk that is not finished, and the later ones that are.
    turn: u64,
    finished: BTreeSet<u64>,
    finished_bytes: u64,
    is_spoilt: bool,
    has_widened: bool,
    is_over: bool,
    failure: Option<Error>,
}

pub enum Ending<'a> {
    Done(Box<Chunks<'a>>),
    /// Some files have whole numbers in a column that has since become double.
    Widened(Box<Chunks<'a>>),
    /// With how much the pass read.
    Retyped(u64),
}

/// What a new schema does to the types of rows that are already written.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Keeps,
    Widens,
    Retypes,
}

pub enum Verdict {
    Accepted,
    /// The schema has moved on since the chunk was parsed.
    Outdated,
    Over,
}

impl<'a> Turns<'a> {
    pub fn new(chunks: Chunks<'a>, family: Arc<Family>, spare_bytes: u64) -> Self {
        let state = State { family, ..State::default() };
        Self {
            reader: Mutex::new((chunks, Some(0))),
            state: Mutex::new(state),
            moved: Condvar::new(),
            spare_bytes,
        }
    }

    /// The next chunk and its number. A failure to read takes its turn like any chunk.
    pub fn next_chunk(&self) -> Option<(u64, Result<Chunk>)> {
        let (chunks, count) = &mut *lock(&self.reader);
        let number = count.filter(|_| !self.state().is_over)?;
        let chunk = chunks.next_chunk().transpose()?;
        *count = chunk.is_ok().then_some(number + 1);
        Some((number, chunk))
    }

    pub fn family(&self) -> Arc<Family> {
        self.state().family.clone()
    }

    /// Whether rows are still worth writing.
    pub fn is_sound(&self) -> bool {
        let state = self.state();
        !state.is_spoilt && !state.is_over
    }

    /// Waits until chunk `number` is the first unfinished one, unless `base` is outdated sooner.
    pub fn await_turn(&self, number: u64, base: &Arc<Family>) -> Verdict {
        let must_wait = |state: &mut State| {
            !state.is_over && Arc::ptr_eq(&state.family, base) && state.turn != number
        };
        let state =
            self.moved.wait_while(self.state(), must_wait).unwrap_or_else(PoisonError::into_inner);
        match (state.is_over, Arc::ptr_eq(&state.family, base)) {
            (true, _) => Verdict::Over,
            (false, true) => Verdict::Accepted,
            (false, false) => Verdict::Outdated,
        }
    }

    /// Only the chunk whose turn it is may call this.
    pub fn publish(&self, family: Arc<Family>, change: Change) {
        let mut state = self.state();
        let starts_over = change != Change::Keeps && state.finished_bytes < self.spare_bytes;
        state.family = family;
        state.is_spoilt |= starts_over || change == Change::Retypes;
        state.has_widened |= change == Change::Widens;
        state.is_over |= starts_over;
        self.moved.notify_all();
    }

    pub fn finish(&self, number: u64, bytes: u64) {
        let state = &mut *self.state();
        state.finished_bytes += bytes;
        state.finished.insert(number);
        while state.finished.remove(&state.turn) {
            state.turn += 1;
        }
        self.moved.notify_all();
    }

    pub fn fail(&self, error: Error) {
        let mut state = self.state();
        state.failure.get_or_insert(error);
        state.is_over = true;
        self.moved.notify_all();
    }

    /// Also gives the schema that the pass reached.
    pub fn end(self) -> (Result<Ending<'a>>, Arc<Family>) {
        let (chunks, _) = self.reader.into_inner().unwrap_or_else(PoisonError::into_inner);
        let state = self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        let ending = match state {
            State { is_spoilt: true, .. } => Ending::Retyped(state.finished_bytes),
            State { has_widened: true, .. } => Ending::Widened(Box::new(chunks)),
            _ => Ending::Done(Box::new(chunks)),
        };
        (state.failure.map_or(Ok(ending), Err), state.family)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
