//! Follows one chain of pages. It neither ends early in silence nor goes round for ever.

use foldhash::HashSet;
use serde_json::Value;
use url::Url;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::client::Reply;
use super::detect;
use super::json::Json;
use crate::error::{Error, Result};
use crate::job::rest::{Counter, Endpoint, Found, JsonPath, Paginator, Step, Way};

const MAX_PAGES: u64 = 1_000_000;
/// In a row. Some servers give a new cursor even when they have nothing more.
const MAX_EMPTY_PAGES: u64 = 100;
const SET_PAGINATOR: &str =
    "check the endpoint's `paginator`; for an endpoint with one page it is \"single_page\"";

/// What tells one request of a chain from the others.
#[derive(Debug, Clone, PartialEq)]
pub enum Position {
    First,
    Link(Url),
    Cursor(Value),
    Count(u64),
}

#[derive(Default)]
pub struct Pager {
    pub paginator: Option<Paginator>,
    is_detected: bool,
    selector: Option<JsonPath>,
    /// The pages that are due, in order. All but the first are guesses.
    pub ahead: Vec<Position>,
    pub pages: u64,
    pub note: Option<String>,
    empty_pages: u64,
    /// Hashes of the positions and of the pages' records so far.
    seen: HashSet<u64>,
    previous_records: u64,
    /// The last reply led to its own request.
    is_asked_again: bool,
}

struct Page<'a, 't> {
    reply: &'a Reply,
    body: &'a Json<'t>,
    count: u64,
}

impl Pager {
    pub fn new(endpoint: &Endpoint) -> Self {
        let (paginator, selector) = (endpoint.paginator.clone(), endpoint.selector.clone());
        let first = match &paginator {
            Some(Paginator { way: Way::Count(counter), .. }) => Position::Count(counter.first),
            _ => Position::First,
        };
        Self {
            is_detected: paginator.is_none(),
            paginator,
            selector,
            ahead: vec![first],
            ..Self::default()
        }
    }

    /// Takes the reply for the first page that is due, and gives its new records.
    pub fn turn<'j, 't>(
        &mut self,
        reply: &Reply,
        body: &'j Json<'t>,
        lookahead: usize,
    ) -> Result<Vec<&'j Json<'t>>> {
        let position = std::mem::take(&mut self.ahead).swap_remove(0);
        let records = self.records(body)?;
        let page = Page { reply, body, count: records.len() as u64 };
        let is_one_record = self.selector.as_ref().is_some_and(|path| path.0.is_empty());
        let frame = (!is_one_record).then_some(body);
        let paginator = self
            .paginator
            .get_or_insert_with(|| Paginator::of(detect::way(&reply.headers, frame)))
            .clone();
        self.pages += 1;
        self.empty_pages = if records.is_empty() { self.empty_pages + 1 } else { 0 };
        if matches!(paginator.way, Way::Single) && !self.is_detected {
            return Ok(records);
        }
        let has_more = match &paginator.has_more_path {
            Some(path) if page.count > 0 || body.get(path).is_some() => Some(flag(body, path)?),
            _ => frame.and_then(detect::has_more),
        };
        let is_repeat = self.repeats(&records, &paginator.way)?;
        let is_stopped = is_repeat
            || has_more == Some(false)
            || page.count == 0 && paginator.stops_at_empty_page && has_more.is_none();
        let mut is_at_maximum = false;
        let ahead = match &paginator.way {
            Way::Count(counter) => {
                let at = if let Position::Count(at) = position { at } else { counter.first };
                let counted = Counted::new(counter, at, &page)?;
                is_at_maximum = counter.maximum.is_some_and(|maximum| counted.next >= maximum);
                counted.check_complete(is_stopped && has_more.is_none() && !is_at_maximum)?;
                counted.ahead(lookahead)
            }
            _ if is_stopped => Vec::new(),
            way => Vec::from_iter(self.follow(way, &position, &page)?),
        };
        if !is_stopped {
            self.ahead = ahead;
        }
        if self.ahead.is_empty() && !is_at_maximum {
            self.check_end(has_more, &page, frame.filter(|_| !is_stopped))?;
        }
        self.check_limits(has_more)?;
        Ok(if is_repeat { Vec::new() } else { records })
    }

    fn records<'j, 't>(&mut self, body: &'j Json<'t>) -> Result<Vec<&'j Json<'t>>> {
        if self.selector.is_none() {
            self.selector = detect::selector(body)?;
        }
        let found = self.selector.as_ref().map(|path| body.select(path)).unwrap_or_default();
        let records = match found[..] {
            [one] if one.is_array() => one.elements().iter().collect(),
            _ => Vec::from_iter(found.iter().copied().filter(|record| !record.is_null())),
        };
        if let Some(said) = detect::complaint(body).filter(|_| records.is_empty()) {
            return Err(Error::input(format!("the reply holds an error: {:.300}", said.text))
                .with_hint("to pass over such replies, use `response_actions`"));
        }
        if let Some(path) =
            self.selector.as_ref().filter(|_| found.is_empty() && !detect::is_blank(body))
        {
            // Under a `*`, an empty array matches nothing.
            let start =
                JsonPath(path.0.iter().take_while(|step| **step != Step::All).cloned().collect());
            if body.select(&start).iter().all(|list| !list.elements().is_empty()) {
                let keys =
                    Vec::from_iter(body.members().keys().take(20).map(String::as_str)).join(", ");
                return Err(Error::input(format!(
                    "the reply has nothing at `{path}`; its keys are: {keys}"
                ))
                .with_hint("`data_selector` names the place of the records"));
            }
        }
        Ok(records)
    }

    /// Whether the server has answered a request past the end with its last page again.
    fn repeats(&mut self, records: &[&Json], way: &Way) -> Result<bool> {
        let mut hasher = Xxh3Default::new();
        records.iter().for_each(|record| hasher.update(record.text.as_bytes()));
        let previous = std::mem::replace(&mut self.previous_records, hasher.digest());
        if records.is_empty() || self.seen.insert(self.previous_records) {
            return Ok(false);
        }
        if previous == self.previous_records && (self.pages > 2 || self.is_asked_again) {
            return Ok(true);
        }
        let ignored = match way {
            Way::Cursor { to, .. } | Way::Count(Counter { to, .. }) => {
                format!(", so the server seems to ignore `{to}`")
            }
            _ => String::new(),
        };
        Err(Error::input(format!("the page has the records of an earlier one{ignored}"))
            .with_hint(SET_PAGINATOR))
    }

    fn follow(&mut self, way: &Way, position: &Position, page: &Page) -> Result<Option<Position>> {
        let (next, may_repeat) = match way {
            Way::Link(from) => {
                let link = page
                    .find(from)
                    .map(|link| page.reply.url.join(link.as_str().unwrap_or("http://")));
                let link = link.transpose().map_err(|_| {
                    Error::input("the link to the next page is not a URL").with_hint(SET_PAGINATOR)
                })?;
                (link.map(Position::Link), false)
            }
            Way::Cursor { from, repeats, .. } => (page.find(from).map(Position::Cursor), *repeats),
            _ => (None, false),
        };
        let Some(next) = next else { return Ok(None) };
        if self.is_asked_again && page.count > 0 && !may_repeat {
            return Err(Error::input("the same request has given other records, so paging might never end").with_hint("for a server that scrolls under one cursor, set cursor_repeats = true in `paginator`"));
        }
        self.is_asked_again =
            next == *position || matches!(&next, Position::Link(url) if *url == page.reply.url);
        if !self.is_asked_again && !self.seen.insert(xxh3_64(format!("{next:?}").as_bytes())) {
            return Err(
                Error::input("the reply leads back to an earlier page").with_hint(SET_PAGINATOR)
            );
        }
        Ok((!self.is_asked_again || page.count > 0).then_some(next))
    }

    /// Refuses an end that the reply itself belies.
    fn check_end(&self, has_more: Option<bool>, page: &Page, frame: Option<&Json>) -> Result<()> {
        let first = frame.filter(|_| self.pages == 1);
        let leads_on = |body| {
            matches!(
                detect::way(&page.reply.headers, Some(body)),
                Way::Link(_) | Way::Cursor { .. }
            )
        };
        let is_counted = matches!(self.paginator, Some(Paginator { way: Way::Count(_), .. }));
        let problem = match first
            .and_then(detect::total)
            .filter(|total| self.is_detected && *total > page.count)
        {
            _ if has_more == Some(true) => "the reply says that there is more".to_owned(),
            Some(total) => format!("the reply has {} of {total} records", page.count),
            None if !is_counted && first.is_some_and(leads_on) => {
                "the reply names a next page".to_owned()
            }
            None => return Ok(()),
        };
        Err(Error::input(format!("{problem}, but paging has found no way on"))
            .with_hint(SET_PAGINATOR))
    }

    fn check_limits(&mut self, has_more: Option<bool>) -> Result<()> {
        let is_idle = self.empty_pages >= MAX_EMPTY_PAGES;
        match self.ahead.is_empty() {
            false if self.pages >= MAX_PAGES || is_idle && has_more == Some(true) => {
                Err(Error::input(format!("paging has not ended after {} pages", self.pages))
                    .with_hint(SET_PAGINATOR))
            }
            false if is_idle => {
                self.ahead.clear();
                self.note = Some(format!(
                    "paging ended after {MAX_EMPTY_PAGES} empty pages; stop_after_empty_page = true ends it at the first"
                ));
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl Page<'_, '_> {
    /// None for what dlt takes as no cursor.
    fn find(&self, place: &Found) -> Option<Value> {
        let value = match place {
            Found::InBody(path) => self.body.get(path)?.to_value(),
            Found::InHeader(name) => self.reply.headers.get(name)?.to_str().ok()?.into(),
            Found::InLinks(relation) => detect::link(&self.reply.headers, relation)?.into(),
        };
        Some(value).filter(|value| *value != "" && *value != 0 && *value != false)
    }
}

fn flag(body: &Json, path: &JsonPath) -> Result<bool> {
    match body.get(path).map(|flag| flag.to_text().to_lowercase()).as_deref() {
        Some("true" | "yes" | "1") => Ok(true),
        Some("false" | "no" | "0") => Ok(false),
        _ => Err(Error::input(format!("the reply has neither true nor false at `{path}`"))
            .with_hint("check `has_more_path`")),
    }
}

/// Where a counter stands after a page.
struct Counted<'a> {
    counter: &'a Counter,
    at: u64,
    next: u64,
    /// The first position past the total.
    end: Option<u64>,
}

impl<'a> Counted<'a> {
    fn new(counter: &'a Counter, at: u64, page: &Page) -> Result<Self> {
        let number = |path: &JsonPath| page.body.get(path)?.to_text().parse::<u64>().ok();
        let total = match &counter.total_path {
            None => number(&JsonPath::of_keys(["total"])),
            Some(path) if path.0.is_empty() => None,
            Some(path) if page.count == 0 => number(path),
            Some(path) => Some(number(path).ok_or_else(|| {
                Error::input(format!("the reply has no number at `{path}`"))
                    .with_hint("check `total_path`; \"\" stands for none")
            })?),
        };
        // A server may give fewer records than the limit.
        let stride = counter
            .limit
            .as_ref()
            .map_or(1, |(_, limit)| if page.count == 0 { *limit } else { page.count });
        Ok(Self {
            counter,
            at,
            next: at.saturating_add(stride),
            end: total.map(|total| total.saturating_add(counter.base)),
        })
    }

    fn check_complete(&self, has_run_dry: bool) -> Result<()> {
        match self.end.filter(|end| has_run_dry && self.counter.limit.is_some() && self.at < *end) {
            Some(end) => Err(Error::input(format!("the server has given {} of {end} records, and no more", self.at))
                .with_hint("narrow the request if the server caps offsets; if its total is only an estimate, set total_path = \"\"")),
            None => Ok(()),
        }
    }

    /// Guesses go only as far as a total that surely counts this way.
    fn ahead(&self, lookahead: usize) -> Vec<Position> {
        let is_sure = self.end.is_some()
            && (self.counter.limit.is_some() || self.counter.total_path.is_some());
        let end = self.end.into_iter().chain(self.counter.maximum).min().unwrap_or(u64::MAX);
        (self.next..end)
            .step_by((self.next - self.at).max(1) as usize)
            .take(if is_sure { lookahead } else { 1 })
            .map(Position::Count)
            .collect()
    }
}
