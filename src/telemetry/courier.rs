//! Takes queued lineage events to their endpoint, in order and at least once.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::Value;
use url::Url;

use super::openlineage;
use super::troubles::{Topic, Troubles};
use crate::error::{At, Error, Result};
use crate::lineage;
use crate::state::State;
use crate::storage::{http, runtime};
use crate::variable;

const POLL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const TIMEOUT: Duration = Duration::from_secs(10);

/// A message wakes its thread, and may ask whether all is delivered.
#[derive(Clone)]
pub struct Courier(Sender<Option<Sender<Result<()>>>>);

struct Route {
    url: Url,
    key: Option<String>,
    folder: PathBuf,
    state: Option<State>,
    troubles: Troubles,
}

impl Courier {
    pub fn from_env(state: &Path, troubles: Troubles) -> Result<Option<Self>> {
        let Some(given) = lineage::endpoint() else { return Ok(None) };
        let url = Url::parse(&given).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https")
                || url.to_file_path().is_ok() && url.scheme() == "file"
        });
        let mut url = url.ok_or_else(|| {
            Error::usage("OPENLINEAGE_URL is no http://, https:// or file:/// URL")
        })?;
        if url.scheme() != "file" {
            let endpoint = variable("OPENLINEAGE_ENDPOINT").unwrap_or("api/v1/lineage".to_owned());
            let path = format!(
                "{}/{}",
                url.path().trim_end_matches('/'),
                endpoint.trim_start_matches('/')
            );
            url.set_path(&path);
        }
        let (sender, calls) = mpsc::channel();
        let route = Route {
            url,
            key: variable("OPENLINEAGE_API_KEY"),
            folder: state.to_owned(),
            state: None,
            troubles,
        };
        std::thread::Builder::new().spawn(move || route.serve(&calls))?;
        Ok(Some(Self(sender)))
    }

    pub fn wake(&self) {
        let _ = self.0.send(None);
    }

    pub fn flush(&self) -> Result<()> {
        let (sender, answer) = mpsc::channel();
        let _ = self.0.send(Some(sender));
        answer.recv()?
    }
}

impl Route {
    fn serve(mut self, calls: &Receiver<Option<Sender<Result<()>>>>) {
        let (mut pause, mut resting_until) = (POLL, Instant::now());
        loop {
            let asker = match calls.recv_timeout(POLL) {
                Err(RecvTimeoutError::Disconnected) => return,
                call => call.ok().flatten(),
            };
            if asker.is_some() || resting_until <= Instant::now() {
                let outcome = self.deliver_all();
                self.troubles.note(Topic::Lineage, outcome.clone());
                asker.inspect(|asker| _ = asker.send(outcome.clone()));
                (resting_until, pause) = match outcome.is_ok() {
                    true => (Instant::now(), POLL),
                    false => (Instant::now() + pause, LONGEST_PAUSE.min(pause * 2)),
                };
            }
        }
    }

    fn deliver_all(&mut self) -> Result<()> {
        if !self.state.as_ref().is_some_and(State::is_current) {
            self.state = State::open_if_present(&self.folder)?;
        }
        let Some(state) = &self.state else { return Ok(()) };
        while state.oldest_event()?.is_some() {
            // Two processes would mix up the order.
            let Some(_lock) = State::try_lock(&self.folder, ".lineage")? else { return Ok(()) };
            while let Some((id, report)) = state.oldest_event()? {
                serde_json::from_str(&report)
                    .map_or(Ok(()), |report| self.deliver(&openlineage::event(&report)))?;
                state.remove_event(id)?;
            }
        }
        Ok(())
    }

    fn deliver(&self, event: &Value) -> Result<()> {
        if let ("file", Ok(path)) = (self.url.scheme(), self.url.to_file_path()) {
            let mut file =
                std::fs::File::options().create(true).append(true).open(&path).at(path.display())?;
            return Ok(file.write_all(format!("{event}\n").as_bytes())?);
        }
        let request = http::request(Method::POST, &self.url)?.timeout(TIMEOUT).json(event);
        let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
        let status =
            runtime()?.block_on(async { request.send().await }).map_err(http::broken)?.status();
        let outcome = http::expect_success(status);
        // An event that the endpoint finds fault with must not hold up the others.
        if status.is_success() || matches!(status.as_u16(), 400 | 413 | 422) {
            self.troubles.note(Topic::RefusedEvent, outcome);
            return Ok(());
        }
        outcome
    }
}
