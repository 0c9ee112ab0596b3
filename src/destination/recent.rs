//! Answers from a store that are worth keeping for a moment, to save round trips.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Short, so that a table which is dropped during a long extraction is not written to blindly.
const LIFE: Duration = Duration::from_secs(2);

pub struct Recent<T>(Mutex<HashMap<String, (Instant, T)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Recent<T> {
    fn answers(&self) -> MutexGuard<'_, HashMap<String, (Instant, T)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn put(&self, question: &str, answer: T) {
        self.answers().insert(question.to_owned(), (Instant::now(), answer));
    }

    pub fn get(&self, question: &str) -> Option<T> {
        self.answers()
            .get(question)
            .filter(|(at, _)| at.elapsed() < LIFE)
            .map(|(_, answer)| answer.clone())
    }

    pub fn take(&self, question: &str) -> Option<T> {
        self.answers()
            .remove(question)
            .filter(|(at, _)| at.elapsed() < LIFE)
            .map(|(_, answer)| answer)
    }

    pub fn clear(&self) {
        self.answers().clear();
    }
}
