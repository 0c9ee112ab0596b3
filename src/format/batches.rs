//! Arrow batches that a source makes as they are read.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use arrow::util::display::array_value_to_string;

use crate::error::{Error, Kind, Result, guarded};

/// In source order.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Starts the batches from the beginning. That happens again only if a column changes its type.
#[derive(Clone)]
pub struct Stream(pub Arc<dyn Fn() -> Result<Batches> + Send + Sync>);

/// What a field's values are, where its Arrow type does not say.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Json,
    /// They go to the column of the field's name as a record's values would, whatever its type.
    Loose,
}

/// Where a thread puts the batches that it makes.
pub struct Outlet<T = RecordBatch>(SyncSender<Result<T>>);

pub const BATCH_ROWS: usize = 8192;
const ROLE_KEY: &str = "ARROW:extension:name";

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Json => "arrow.json",
            Self::Loose => "freshet.loose",
        }
    }

    pub fn of(field: &Field) -> Option<Self> {
        let name = field.metadata().get(ROLE_KEY)?;
        [Self::Json, Self::Loose].into_iter().find(|role| role.name() == name)
    }

    pub fn give(self, field: Field) -> Field {
        field.with_metadata(HashMap::from([(ROLE_KEY.to_owned(), self.name().to_owned())]))
    }
}

impl<T> Outlet<T> {
    /// Fails once nobody reads any more.
    pub fn send(&self, batch: T) -> Result<()> {
        self.0.send(Ok(batch)).map_err(|_| Error::new(Kind::Stopped, "the run has stopped reading"))
    }
}

impl Outlet {
    pub fn send_all(&self, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
        in_slices(batches).try_for_each(|batch| self.send(batch?))
    }
}

/// Cuts up large batches, so that all threads get a share.
pub fn in_slices(
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    batches.flat_map(|batch| match batch {
        Ok(batch) => {
            let (rows, starts) = (batch.num_rows(), (0..batch.num_rows()).step_by(BATCH_ROWS));
            starts.map(|start| Ok(batch.slice(start, BATCH_ROWS.min(rows - start)))).collect()
        }
        Err(error) => vec![Err(error)],
    })
}

/// The items, or else the error as the only one.
pub fn flattened<T>(
    made: Result<impl IntoIterator<Item = Result<T>>>,
) -> impl Iterator<Item = Result<T>> {
    let (items, error) = made.map_or_else(|error| (None, Some(error)), |items| (Some(items), None));
    items.into_iter().flatten().chain(error.map(Err))
}

/// Runs `work` on a thread of its own, a few batches ahead of the reader.
pub fn produce(work: impl FnOnce(&Outlet) -> Result<()> + Send + 'static) -> Result<Batches> {
    let receiver = spawn(work)?;
    Ok(Box::new(std::iter::from_fn(move || receive(&receiver))))
}

pub(super) fn spawn<T: Send + 'static>(
    work: impl FnOnce(&Outlet<T>) -> Result<()> + Send + 'static,
) -> Result<Receiver<Result<T>>> {
    let (sender, receiver) = sync_channel(4);
    let outlet = Outlet(sender);
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = guarded(|| work(&outlet)) {
            let _ = outlet.0.send(Err(error));
        }
    })?;
    Ok(receiver)
}

pub(super) fn first_row(batch: &RecordBatch) -> String {
    let columns = batch.columns().iter().filter(|array| !array.is_empty());
    let cells = columns.map(|array| array_value_to_string(array, 0).unwrap_or_default());
    cells.collect::<Vec<_>>().join("\0")
}

/// An empty batch now and then lets a run stop while a server is silent.
fn receive(receiver: &Receiver<Result<RecordBatch>>) -> Option<Result<RecordBatch>> {
    match receiver.recv_timeout(Duration::from_millis(200)) {
        Ok(batch) => Some(batch),
        Err(RecvTimeoutError::Timeout) => Some(Ok(RecordBatch::new_empty(Schema::empty().into()))),
        Err(RecvTimeoutError::Disconnected) => None,
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stream")
    }
}
