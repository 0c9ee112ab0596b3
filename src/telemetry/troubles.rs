//! Warns of trouble with a receiver once, for as long as it stays the same.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::parallel::lock;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    Signal(&'static str),
    Protocol,
    Lineage,
    RefusedEvent,
}

#[derive(Clone)]
pub struct Troubles {
    warn: Arc<dyn Fn(&str) + Send + Sync>,
    current: Arc<Mutex<HashMap<Topic, String>>>,
}

impl Troubles {
    pub fn new(warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warn: Arc::new(warn), current: Arc::default() }
    }

    pub fn note(&self, topic: Topic, outcome: Result<()>) {
        let mut current = lock(&self.current);
        let Err(error) = outcome else { return drop(current.remove(&topic)) };
        let effect = match topic {
            Topic::Signal(_) => "the OpenTelemetry collector did not take everything",
            Topic::Protocol => "OTLP goes out as http/protobuf",
            Topic::Lineage => "lineage events wait for a later run or `freshet lineage --send`",
            Topic::RefusedEvent => "lineage events were refused, and are dropped",
        };
        let warning = format!("{effect}: {}", error.cause);
        if !current.values().any(|told| *told == warning) {
            (self.warn)(&warning);
        }
        current.insert(topic, warning);
    }
}

impl std::fmt::Debug for Troubles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.current.fmt(f)
    }
}
