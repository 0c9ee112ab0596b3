//! A REST API as a source. Its records are spooled as they are written, in source order.

mod bounds;
mod client;
mod detect;
mod json;
mod oauth;
mod page;
mod pager;
mod request;

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::columns::check_sample;
use super::{Cut, Fetched, ParentRecords, Piece, Plan, PlanOptions, Source, Spool, Stored};
use crate::error::{At, Error, Result};
use crate::job::rest::{Endpoint, JsonPath, Placeholder, RestConfig};
use crate::job::{Resource, Secrets};
use crate::lineage::Dataset;
use crate::progress::Progress;
use crate::storage::{block_until_stopped, runtime};
use crate::words::count;
use bounds::{Bounds, Greatest};
use client::{Client, Reply};
use json::Json;
use pager::{Pager, Position};
use request::Request;

/// How much of one parent's children is held in memory while earlier ones are fetched.
const CHAIN_BYTES: usize = 1 << 20;
/// The replies that are fetched ahead may take about this much memory.
const AHEAD_BYTES: usize = 64 << 20;
/// How many keys deep `check` looks for a key or a cursor.
const SAMPLE_DEPTH: usize = 100;

pub struct Api(Arc<Client>);

/// One resource's requests.
struct Fetch<'a> {
    client: &'a Arc<Client>,
    endpoint: &'a Arc<Endpoint>,
    bounds: Option<Bounds<'a>>,
    progress: &'a Progress,
    is_snapshot: bool,
    max_pages: u64,
}

/// What chains of pages give besides their records.
#[derive(Default)]
struct Outcome {
    greatest: Greatest,
    records: u64,
    ignored: u64,
    unasked: u64,
    note: Option<String>,
    /// Of a chain that ends at `max_pages`: the paths in its last records, and whether more follow.
    sample: (BTreeSet<String>, bool),
}

type Pending = AbortOnDropHandle<Result<Option<Reply>>>;

impl Api {
    pub fn new(config: Arc<RestConfig>, project: &Path, secrets: Secrets) -> Self {
        Self(Client::new(config, project, secrets).into())
    }

    fn finish<T>(&self, progress: &Progress, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = block_until_stopped(progress, work);
        runtime()?.block_on(self.0.settle());
        outcome
    }

    fn dataset(&self, path: &str) -> Dataset {
        let path = path.split('?').next().unwrap_or_default();
        let base = self.0.config.base_url.as_str();
        let url = if path.contains("://") {
            path.to_owned()
        } else {
            format!("{base}{}", path.trim_start_matches('/'))
        };
        let Dataset { namespace, name } = Dataset::at(&url);
        Dataset { namespace, name: self.0.secrets.hide(&name) }
    }
}

fn endpoint_of(resource: &Resource) -> Result<&Arc<Endpoint>> {
    resource.keys().request.as_ref().ok_or_else(|| Error::usage("the resource has no endpoint"))
}

impl Source for Api {
    fn url(&self) -> String {
        self.dataset("").to_string()
    }

    fn datasets(&self, resource: &Resource) -> Vec<Dataset> {
        Vec::from_iter(endpoint_of(resource).ok().map(|endpoint| self.dataset(&endpoint.name)))
    }

    fn check(&self, resource: &Resource) -> Result<String> {
        let endpoint = endpoint_of(resource)?;
        if let Some(parent) = &endpoint.parent {
            return Ok(format!("one request for each record of `{parent}`"));
        }
        let (progress, bounds) = (
            &Progress::default(),
            Bounds::new(resource, endpoint.cursor_path.as_ref(), Stored::default())?,
        );
        let fetch =
            Fetch { client: &self.0, endpoint, bounds, progress, is_snapshot: false, max_pages: 1 };
        let outcome = self.finish(progress, fetch.chain(None, 1, &mut std::io::sink()))?;
        let (paths, has_more) = outcome.sample;
        if !paths.is_empty() {
            check_sample(resource, &Vec::from_iter(paths.iter().map(String::as_str)))
                .at(&resource.table)?;
        }
        let way = if has_more { "a way to the next" } else { "no way to another" };
        Ok(format!("{} on the first page, and {way}", count(outcome.records, "record")))
    }

    fn cut(
        &self,
        resource: &Resource,
        options: &PlanOptions,
        shards: Option<usize>,
    ) -> Result<Option<Cut>> {
        let is_alone = resource.parent().is_none() && !resource.keys().has_dependents;
        let windows = Piece::windows(resource, options.stored, shards)?.filter(|_| is_alone);
        Ok(windows.map(|windows| Cut::of_stream(Fetched::default(), windows)))
    }

    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        let (endpoint, mut spool) = (endpoint_of(resource)?, Spool::create(resource, options)?);
        let bounds = Bounds::new(resource, endpoint.cursor_path.as_ref(), options.stored)?;
        let (progress, is_snapshot) = (options.progress, resource.write.is_snapshot());
        let fetch =
            Fetch { client: &self.0, endpoint, bounds, progress, is_snapshot, max_pages: u64::MAX };
        options.progress.count_anew(0);
        let outcome = self.finish(options.progress, async {
            match options.parent {
                Some(parent) => fetch.children(parent, &mut spool).await,
                None if endpoint.parent.is_some() => Ok(Outcome::default()),
                None => fetch.chain(None, self.0.config.concurrency(), &mut spool).await,
            }
        })?;
        let mut fetched = spool.finish()?;
        fetched.state = fetch.bounds.and_then(|bounds| bounds.state(outcome.greatest));
        let notes = [
            (outcome.ignored > 0).then(|| {
                format!("`response_actions` ignored {}", count(outcome.ignored, "response"))
            }),
            (outcome.unasked > 0).then(|| {
                format!(
                    "made no request for {} with a null",
                    count(outcome.unasked, "parent record")
                )
            }),
            outcome.note,
        ];
        fetched
            .notes
            .extend(notes.into_iter().flatten().map(|note| format!("{}: {note}", resource.table)));
        Ok(Box::new(fetched))
    }
}

impl Fetch<'_> {
    async fn children(&self, parent: ParentRecords<'_>, spool: &mut Spool) -> Result<Outcome> {
        let (folder, mut offset) = (&spool.folder().to_owned(), 0);
        let lines = BufReader::new(File::open(&parent.input.path)?).split(b'\n').filter(|line| {
            let start = offset;
            offset += line.as_ref().map_or(0, |line| line.len() as u64 + 1);
            !parent.skipped.contains(start)
        });
        let chain = async |line: std::io::Result<Vec<u8>>| {
            let (line, mut records) =
                (line?, BufWriter::new(tempfile::spooled_tempfile_in(CHAIN_BYTES, folder)));
            let outcome = self.chain(Some(&Json::parse(&line)?), 1, &mut records).await?;
            Ok::<_, Error>((outcome, records.into_inner().map_err(|error| error.into_error())?))
        };
        let (mut chains, mut all) = (
            std::pin::pin!(
                stream::iter(lines).map(chain).buffered(self.client.config.concurrency())
            ),
            Outcome::default(),
        );
        while let Some((outcome, mut records)) = chains.try_next().await? {
            records.rewind().and_then(|()| std::io::copy(&mut records, spool))?;
            all.greatest.absorb(outcome.greatest);
            all.ignored += outcome.ignored;
            all.unasked += outcome.unasked;
            all.note = all.note.or(outcome.note);
        }
        Ok(all)
    }

    /// None if the parent has a null where the request needs a value.
    fn request(&self, parent: Option<&Json>) -> Result<Option<Request>> {
        let has_null = Cell::new(false);
        let value_of = |placeholder: &Placeholder| match (placeholder, &self.bounds) {
            (Placeholder::Parent(_, path), _) => {
                let value = self.parent_value(parent, path)?;
                has_null.update(|so_far| so_far || value.is_null());
                Ok(value.to_value())
            }
            (_, Some(bounds)) => bounds.value_of(placeholder),
            _ => Ok(Value::Null),
        };
        let request = Request::new(self.endpoint, &self.client.config.base_url, &value_of);
        (!has_null.get()).then_some(request).transpose()
    }

    fn parent_value<'j, 't>(
        &self,
        parent: Option<&'j Json<'t>>,
        path: &JsonPath,
    ) -> Result<&'j Json<'t>> {
        parent.and_then(|parent| parent.select(path).pop()).ok_or_else(|| {
            let parent = self.endpoint.parent.as_deref().unwrap_or_default();
            Error::input(format!("a record of `{parent}` has no `{path}`"))
                .with_hint("a field is named as the API spells it")
        })
    }

    /// Fetches all pages for one parent record, or for none.
    async fn chain(
        &self,
        parent: Option<&Json<'_>>,
        concurrency: usize,
        out: &mut impl Write,
    ) -> Result<Outcome> {
        let (mut pager, mut outcome) = (Pager::new(self.endpoint), Outcome::default());
        let Some(first) = self.request(parent)? else {
            return Ok(Outcome { unasked: 1, ..outcome });
        };
        let added = |(key, path): &(String, JsonPath)| {
            Ok(format!("{}:{}", Value::from(&**key), self.parent_value(parent, path)?.text))
        };
        let added =
            self.endpoint.from_parent.iter().map(added).collect::<Result<Vec<_>>>()?.join(",");
        let mut pending = VecDeque::new();
        self.ask_ahead(&first, &pager, &mut pending);
        while let Some((_, reply)) = pending.pop_front() {
            let place = if pager.pages == 0 {
                first.to_string()
            } else {
                format!("{first}, page {}", pager.pages + 1)
            };
            let Some(reply) = reply.await?.at(&place)? else {
                if self.is_snapshot && pager.is_promised {
                    return Err(Error::input("`response_actions` would ignore a page that the server has promised, and part of the data would pass for the whole").at(place));
                }
                outcome.ignored += 1;
                break;
            };
            let body = self.parse(&reply).at(&place)?;
            let records = pager.turn(
                &reply,
                &body,
                (AHEAD_BYTES / reply.body.len().max(1)).clamp(1, concurrency),
            );
            let records = records
                .map_err(|error| {
                    self.client.fit_to_show(error, &reply, self.endpoint.auth.as_ref())
                })
                .at(&place)?;
            outcome.records += records.len() as u64;
            if pager.pages >= self.max_pages {
                let leaves = records.iter().flat_map(|record| record.leaves(SAMPLE_DEPTH));
                outcome.sample =
                    (leaves.map(|(path, _)| path.join("__")).collect(), !pager.ahead.is_empty());
                break;
            }
            self.ask_ahead(&first, &pager, &mut pending);
            for record in records {
                write_record(record, &added, out)?;
                if self
                    .bounds
                    .as_ref()
                    .is_some_and(|bounds| bounds.note(record, &mut outcome.greatest))
                {
                    pending.clear();
                }
            }
            self.progress.done_bytes.fetch_add(reply.body.len() as u64, Relaxed);
        }
        Ok(Outcome { note: pager.note, ..outcome })
    }

    /// Keeps the guesses that still hold, and starts the rest.
    fn ask_ahead(
        &self,
        first: &Request,
        pager: &Pager,
        pending: &mut VecDeque<(Position, Pending)>,
    ) {
        pending.truncate(
            pending.iter().zip(&pager.ahead).take_while(|((asked, _), due)| asked == *due).count(),
        );
        for position in &pager.ahead[pending.len()..] {
            let (request, client, endpoint) = (
                first.at(position, pager.paginator.as_ref()),
                self.client.clone(),
                self.endpoint.clone(),
            );
            let task = tokio::spawn(async move { client.fetch(request, &endpoint).await });
            pending.push_back((position.clone(), AbortOnDropHandle::new(task)));
        }
    }

    fn parse<'r>(&self, reply: &'r Reply) -> Result<Json<'r>> {
        let text = reply.body.trim_prefix("\u{feff}".as_bytes());
        Json::parse(if reply.status == reqwest::StatusCode::NO_CONTENT { b"null" } else { text })
            .map_err(|error| {
                let error =
                    Error::input(format!("the reply is not JSON ({error}): {}", reply.start()));
                self.client
                    .fit_to_show(error, reply, self.endpoint.auth.as_ref())
                    .with_hint("check the endpoint's `path`, and its `headers` for the format")
            })
    }
}

/// As one line. `added` is more members for it.
fn write_record(record: &Json, added: &str, out: &mut impl Write) -> std::io::Result<()> {
    let comma = if added.is_empty() { "" } else { "," };
    let parts = match record.text.strip_suffix('}') {
        Some(open) if open.trim_end() == "{" => ["{", added, "}", "", ""],
        Some(open) => [open, comma, added, "}", ""],
        None => ["{\"value\":", record.text, comma, added, "}"],
    };
    for part in parts.map(str::as_bytes) {
        // In JSON a line end is only ever white space.
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', part).chain([part.len()]) {
            out.write_all(&part[std::mem::replace(&mut start, end + 1)..end])?;
        }
    }
    out.write_all(b"\n")
}
