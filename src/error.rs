//! One error type, which says what failed, why, and what to do about it.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};

/// What freshet's calls give.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Decides whether a run tries again, and the exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A wrong call or job file.
    Usage,
    /// Data that is malformed or breaks a rule of the job.
    Input,
    /// Data that would change a frozen schema.
    Contract,
    /// A store or a disk that does not answer just now.
    Unavailable,
    /// The state database is corrupt.
    DamagedState,
    /// Something moved under the run; starting again is likely to work.
    Raced,
    /// A disk, a store or a table that cannot be used.
    System,
    /// The run was asked to stop.
    Stopped,
    /// The run went past its job's timeout.
    TimedOut,
}

/// What failed, why, and what to do about it. `?` makes one of any other error.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Error(Box<Details>);

/// The parts of an [`Error`], which dereferences to them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Details {
    /// Its class.
    pub kind: Kind,
    /// What failed, where the cause alone would not say.
    pub summary: Option<String>,
    /// Why it failed.
    pub cause: String,
    /// What the failure left behind.
    pub outcome: Option<String>,
    /// How to mend it.
    pub hint: Option<String>,
    /// Which of the inputs being read is at fault.
    #[serde(skip)]
    pub(crate) input: Option<usize>,
}

impl Error {
    /// A run tries again after [`Kind::Unavailable`] and [`Kind::Raced`].
    #[cold]
    pub fn new(kind: Kind, cause: impl Display) -> Self {
        let cause = cause.to_string();
        Self(Box::new(Details {
            kind,
            summary: None,
            cause,
            outcome: None,
            hint: None,
            input: None,
        }))
    }

    /// Of the kind [`Kind::Usage`].
    pub fn usage(cause: impl Display) -> Self {
        Self::new(Kind::Usage, cause)
    }

    /// Of the kind [`Kind::Input`].
    pub fn input(cause: impl Display) -> Self {
        Self::new(Kind::Input, cause)
    }

    /// Of the kind [`Kind::System`].
    pub fn system(cause: impl Display) -> Self {
        Self::new(Kind::System, cause)
    }

    #[cfg(not(feature = "sql"))]
    pub(crate) fn without_sql() -> Self {
        Self::usage("this freshet was built without the feature `sql`")
            .with_hint("build it with the default features")
    }

    /// Puts a place, such as a file and line, in front of the cause.
    pub fn at(mut self, place: impl Display) -> Self {
        self.0.cause = format!("{place}: {}", self.0.cause);
        self
    }

    pub(crate) fn with_cause(mut self, cause: String) -> Self {
        self.0.cause = cause;
        self
    }

    pub(crate) fn in_input(mut self, index: usize) -> Self {
        self.0.input = Some(index);
        self
    }

    /// Sets the hint, unless code nearer to the fault has given one.
    pub fn with_hint(mut self, hint: impl Display) -> Self {
        self.0.hint.get_or_insert_with(|| hint.to_string());
        self
    }

    /// Gives the hint of the first sign that the cause holds, for a cause that another program has worded.
    pub(crate) fn with_hint_by(self, hints: &[(&[&str], &str)]) -> Self {
        match hints.iter().find(|(signs, _)| signs.iter().any(|sign| self.cause.contains(sign))) {
            Some((_, hint)) => self.with_hint(hint),
            None => self,
        }
    }

    pub(crate) fn with_summary(mut self, summary: impl Display) -> Self {
        self.0.summary.get_or_insert_with(|| summary.to_string());
        self
    }

    pub(crate) fn with_outcome(mut self, outcome: impl Display) -> Self {
        self.0.outcome.get_or_insert_with(|| outcome.to_string());
        self
    }
}

impl std::ops::Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.summary {
            Some(summary) => write!(f, "error: {summary}\n  cause: {}", self.cause)?,
            None => write!(f, "error: {}", self.cause)?,
        }
        if let Some(outcome) = &self.outcome {
            write!(f, "\n  {outcome}")?;
        }
        self.hint.iter().try_for_each(|hint| write!(f, "\n\nhint: {hint}"))
    }
}

/// One of our errors on its way through a library.
#[derive(Debug)]
pub struct Carried(pub Error);

impl Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.cause.fmt(f)
    }
}

impl std::error::Error for Carried {}

impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let chain = || {
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| source_of(*error))
        };
        match chain().find_map(|error| error.downcast_ref::<Carried>()) {
            Some(Carried(own)) => own.clone(),
            None => Self::new(chain().find_map(kind_of).unwrap_or(Kind::System), &error),
        }
    }
}

/// The Delta kernel does not name its errors' sources, and an I/O error skips the one inside it.
fn source_of<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a (dyn std::error::Error + 'static)> {
    use buoyant_kernel::KernelError::{Arrow, Backtraced, IOError, ObjectStore, Parquet};
    if let Some(buoyant_kernel::Error::Kernel(source)) = error.downcast_ref() {
        return Some(source);
    }
    if let Some(inner) = error.downcast_ref().and_then(std::io::Error::get_ref) {
        return Some(inner);
    }
    match error.downcast_ref() {
        Some(IOError(source)) => Some(source),
        Some(Backtraced { source, .. }) => Some(&**source),
        Some(ObjectStore(source)) => Some(source),
        Some(Parquet(source)) => Some(source),
        Some(Arrow(source)) => Some(source),
        _ => error.source(),
    }
}

fn kind_of(error: &(dyn std::error::Error + 'static)) -> Option<Kind> {
    use rusqlite::ErrorCode::{DatabaseBusy, DatabaseCorrupt, DatabaseLocked, NotADatabase};
    use std::io::ErrorKind::*;
    if let Some(error) = error.downcast_ref::<rusqlite::Error>() {
        return match error.sqlite_error_code()? {
            DatabaseCorrupt | NotADatabase => Some(Kind::DamagedState),
            DatabaseBusy | DatabaseLocked => Some(Kind::Unavailable),
            _ => None,
        };
    }
    match error.downcast_ref::<std::io::Error>()?.kind() {
        BrokenPipe
        | ConnectionAborted
        | ConnectionRefused
        | ConnectionReset
        | HostUnreachable
        | Interrupted
        | NetworkDown
        | NetworkUnreachable
        | NotConnected
        | ResourceBusy
        | StaleNetworkFileHandle
        | TimedOut
        | WouldBlock => Some(Kind::Unavailable),
        _ => None,
    }
}

/// Names the place of a failure.
pub trait At<T> {
    fn at(self, place: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, place: impl Display) -> Result<T> {
        self.map_err(|error| error.into().at(place))
    }
}

/// Turns a panic into an error. Decoders of third parties panic on some damaged files.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied());
        Err(Error::system(message.unwrap_or("an internal check failed")))
    })
}
