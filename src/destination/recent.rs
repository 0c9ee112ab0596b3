//! Answers from a store that are worth keeping for a moment, to save round trips.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::parallel::lock;

/// Short, so that a table which is dropped during a long extraction is not written to blindly.
const LIFE: Duration = Duration::from_secs(2);

pub struct Recent<T>(Mutex<HashMap<String, (Instant, T)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Recent<T> {
    pub fn put(&self, question: &str, answer: T) {
        lock(&self.0).insert(question.to_owned(), (Instant::now(), answer));
    }

    pub fn get(&self, question: &str) -> Option<T> {
        lock(&self.0)
            .get(question)
            .filter(|(at, _)| at.elapsed() < LIFE)
            .map(|(_, answer)| answer.clone())
    }

    pub fn take(&self, question: &str) -> Option<T> {
        lock(&self.0)
            .remove(question)
            .filter(|(at, _)| at.elapsed() < LIFE)
            .map(|(_, answer)| answer)
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}
