//! Follows one chain of pages. It neither ends early in silence nor goes round for ever.

use foldhash::HashSet;
use serde_json::Value;
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::client::Reply;
use super::detect;
use super::json::Json;
use super::page::Page;
use crate::error::{Error, Result};
use crate::job::rest::{Counter, Endpoint, JsonPath, Paginator, Way};
use crate::words::{meant, some_of};

const MAX_PAGES: u64 = 1_000_000;
/// Pages in a row that are empty, or that have the same ids.
const MAX_IDLE_PAGES: u64 = 100;
/// Empty pages in a row that do not outweigh a count of pages.
const MAX_GAP: u64 = 3;
const SET_PAGINATOR: &str = "set the endpoint's `paginator` to the API's way of paging, with its `type` and its params' names";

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
    /// The server has said that the next page is there.
    pub is_promised: bool,
    pub pages: u64,
    pub note: Option<String>,
    /// Records so far, as the server counts, and the least total that it has stated.
    received: u64,
    total: Option<u64>,
    empty_pages: u64,
    /// The first and last `id` of the last page, and how many pages in a row have had those.
    same_ids: (Option<(String, String)>, u64),
    /// Hashes of the positions and of the pages so far.
    positions: HashSet<u64>,
    contents: HashSet<u64>,
    /// Those of the last page's records, and whether it had fewer than the limit.
    previous: (Vec<u64>, bool),
    /// The last reply led to its own request.
    is_asked_again: bool,
}

impl Pager {
    pub fn new(endpoint: &Endpoint) -> Self {
        let (paginator, selector) = (endpoint.paginator.clone(), endpoint.selector.clone());
        let (first, received) = match paginator.as_ref().map(|paginator| &paginator.way) {
            Some(Way::Count(counter)) => (
                Position::Count(counter.first),
                if counter.limit.is_some() { counter.first } else { 0 },
            ),
            _ => (Position::First, 0),
        };
        Self {
            is_detected: paginator.is_none(),
            paginator,
            selector,
            ahead: vec![first],
            received,
            ..Self::default()
        }
    }

    /// Takes the reply for the first page that is due, and gives its new records.
    pub fn turn<'j, 't>(
        &mut self,
        reply: &'j Reply,
        body: &'j Json<'t>,
        lookahead: usize,
    ) -> Result<Vec<&'j Json<'t>>> {
        let position = std::mem::take(&mut self.ahead).swap_remove(0);
        if self.selector.is_none() {
            self.selector = detect::selector(body)?;
        }
        let mut page = Page::new(reply, body, self.selector.as_ref())?;
        let mut paginator = self
            .paginator
            .take()
            .unwrap_or_else(|| Paginator::of(detect::way(&reply.headers, page.frame)));
        if matches!(paginator.way, Way::Single) && !self.is_detected {
            return Ok(page.records);
        }
        self.pages += 1;
        self.empty_pages = if page.count == 0 { self.empty_pages + 1 } else { 0 };
        let has_more = page.has_more(paginator.has_more_path.as_ref())?;
        let is_last =
            self.drop_repeats(&mut page, &position, &mut paginator.way)? || has_more == Some(false);
        let has_run_dry = page.count == 0 && paginator.stops_at_empty_page && has_more.is_none();
        self.ahead = match &paginator.way {
            _ if is_last => Vec::new(),
            Way::Count(counter) => {
                self.count_on(counter, &position, &page, has_run_dry, lookahead)?
            }
            _ if has_run_dry => Vec::new(),
            way => Vec::from_iter(self.follow(way, &position, &page)?),
        };
        self.check_progress(&page, has_more)?;
        // Where the job itself sets bounds, the rest is not missed.
        let is_bounded = matches!(&paginator.way, Way::Count(counter) if counter.maximum.is_some() || counter.limit.is_none() && counter.first > counter.base);
        if self.ahead.is_empty() && !is_bounded {
            self.check_path(&paginator.way, &page, has_more)?;
            self.check_end(&paginator.way, &page, has_more)?;
        }
        self.paginator = Some(paginator);
        Ok(page.records)
    }

    /// True if the server has answered a request past the end with its last page again.
    fn drop_repeats(
        &mut self,
        page: &mut Page,
        position: &Position,
        way: &mut Way,
    ) -> Result<bool> {
        let hashes =
            Vec::from_iter(page.records.iter().map(|record| xxh3_64(record.text.as_bytes())));
        let is_short = matches!(way, Way::Count(Counter { limit: Some((_, limit)), .. }) if page.count < *limit);
        let (previous, was_short) =
            std::mem::replace(&mut self.previous, (hashes.clone(), is_short));
        let content = xxh3_64(&Vec::from_iter(hashes.iter().flat_map(|hash| hash.to_le_bytes())));
        if hashes.is_empty() || self.contents.insert(content) {
            self.received += page.count;
            // A server that leaves records out of a page has moved on further than the offset does.
            let overlap = hashes
                .first()
                .filter(|_| was_short)
                .and_then(|first| previous.iter().rposition(|hash| hash == first));
            page.records.drain(
                ..overlap
                    .filter(|&at| hashes.starts_with(&previous[at..]))
                    .map_or(0, |at| previous.len() - at),
            );
            return Ok(false);
        }
        page.records.clear();
        let ignored = match way {
            // Pages 0 and 1 are the same, so the server counts from 1.
            Way::Count(counter @ Counter { limit: None, first: 0, .. })
                if *position == Position::Count(1) =>
            {
                counter.base = 1;
                return Ok(false);
            }
            _ if previous == hashes && (self.contents.len() > 1 || self.is_asked_again) => {
                return Ok(true);
            }
            Way::Cursor { to, .. } | Way::Count(Counter { to, .. }) => {
                format!(", so the server seems to ignore `{to}`")
            }
            _ => String::new(),
        };
        Err(Error::input(format!("the page has the records of an earlier one{ignored}"))
            .with_hint(SET_PAGINATOR))
    }

    fn count_on(
        &mut self,
        counter: &Counter,
        position: &Position,
        page: &Page,
        has_run_dry: bool,
        lookahead: usize,
    ) -> Result<Vec<Position>> {
        let total = match &counter.total_path {
            None => page.number(&JsonPath::of_keys(["total"])),
            Some(path) if path.0.is_empty() => None,
            Some(path) if page.count == 0 => page.number(path),
            Some(path) => Some(page.number(path).ok_or_else(|| {
                Error::input(format!("the reply has no number at `{path}`"))
                    .with_hint("check `total_path`; \"\" stands for none")
            })?),
        };
        // An unnamed `total` may count records where the counter counts pages.
        self.is_promised =
            total.is_some() && (counter.limit.is_some() || counter.total_path.is_some());
        let at = if let Position::Count(at) = position { *at } else { counter.first };
        // A server may give fewer records than the limit.
        let stride = counter
            .limit
            .as_ref()
            .map_or(1, |(_, limit)| if page.count == 0 { *limit } else { page.count });
        let end = total
            .map(|total| total.saturating_add(counter.base))
            .into_iter()
            .chain(counter.maximum)
            .min();
        let wanted = match has_run_dry {
            true => usize::from(
                self.is_promised && counter.limit.is_none() && self.empty_pages <= MAX_GAP,
            ),
            false if self.is_promised => lookahead,
            false => 1,
        };
        Ok((at.saturating_add(stride)..end.unwrap_or(u64::MAX))
            .step_by(stride as usize)
            .take(wanted)
            .map(Position::Count)
            .collect())
    }

    fn follow(&mut self, way: &Way, position: &Position, page: &Page) -> Result<Option<Position>> {
        let (next, may_repeat) = match way {
            Way::Link(from) => {
                let to_url = |link: Value| {
                    link.as_str().and_then(|link| page.reply.url.join(link).ok()).ok_or_else(|| {
                        Error::input("the link to the next page is not a URL")
                            .with_hint(SET_PAGINATOR)
                    })
                };
                (page.find(from).map(to_url).transpose()?.map(Position::Link), false)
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
        if !self.is_asked_again && !self.positions.insert(xxh3_64(format!("{next:?}").as_bytes())) {
            return Err(
                Error::input("the reply leads back to an earlier page").with_hint(SET_PAGINATOR)
            );
        }
        self.is_promised = true;
        Ok((!self.is_asked_again || page.count > 0).then_some(next))
    }

    fn check_progress(&mut self, page: &Page, has_more: Option<bool>) -> Result<()> {
        self.total = self.total.into_iter().chain(page.total()).min();
        let id = |record: Option<&&Json>| Some(record?.members().get("id")?.text.to_owned());
        // An `id` that a page's records share is no key.
        let ids = id(page.records.first())
            .zip(id(page.records.last()))
            .filter(|(first, last)| first != last || page.records.len() == 1);
        let is_same = ids.is_some() && ids == self.same_ids.0;
        self.same_ids = (ids, if is_same { self.same_ids.1 + 1 } else { 1 });
        let is_idle = self.empty_pages >= MAX_IDLE_PAGES;
        if !self.ahead.is_empty()
            && (self.pages >= MAX_PAGES
                || self.same_ids.1 >= MAX_IDLE_PAGES
                || is_idle && has_more == Some(true))
        {
            return Err(Error::input(format!(
                "paging has not come to an end after {} pages",
                self.pages
            ))
            .with_hint(SET_PAGINATOR));
        }
        if is_idle {
            self.ahead.clear();
            self.note = Some(format!(
                "paging ended after {MAX_IDLE_PAGES} empty pages; stop_after_empty_page = true ends it at the first"
            ));
        }
        Ok(())
    }

    /// A last page may lack the way to the next, but so does every page if the job has misspelt that.
    fn check_path(&self, way: &Way, page: &Page, has_more: Option<bool>) -> Result<()> {
        let (Way::Link(from) | Way::Cursor { from, .. }) = way else { return Ok(()) };
        let is_in_doubt = self.pages == 1 && page.count > 0 && has_more != Some(false);
        let Some((path, others)) = page.lacks(from).filter(|_| is_in_doubt) else { return Ok(()) };
        // In another place, only a key such as `next` is the one that was meant: `href` is not.
        let own = path.rsplit('.').next().filter(|key| key.contains("next"));
        let moved = others.iter().find(|other| own.is_some() && other.rsplit('.').next() == own);
        let near = meant(&path, &others).or(moved);
        // A total may be an estimate, or count what a filter has left out.
        let total =
            self.total.filter(|total| *total > self.received && detect::may_be_full(page.count));
        let pages = page.frame.and_then(detect::page_count).filter(|pages| *pages > 1);
        let sign = match (near, pages, total) {
            (Some(near), ..) => format!("it has `{near}`"),
            (_, Some(pages), _) => format!("it says that there are {pages} pages"),
            (.., Some(total)) => format!("it says that there are {total} records"),
            _ => return Ok(()),
        };
        let known = some_of(&others);
        Err(Error::input(format!(
            "the first reply has nothing at `{path}`, but {sign}; its keys are: {known}"
        ))
        .with_hint(SET_PAGINATOR))
    }

    /// Refuses an end that the replies belie. A total that the job does not go by may be an estimate.
    fn check_end(&mut self, way: &Way, page: &Page, has_more: Option<bool>) -> Result<()> {
        let counter = if let Way::Count(counter) = way { Some(counter) } else { None };
        let offsets = counter.filter(|counter| counter.limit.is_some());
        let stated = offsets.and_then(|counter| page.number(counter.total_path.as_ref()?));
        let shortfall = stated
            .or(self.total)
            .filter(|total| *total > self.received)
            .map(|total| format!("the server has given {} of {total} records", self.received));
        let is_binding =
            self.is_detected || offsets.is_some() && self.is_promised && has_more.is_none();
        let leads_on = || {
            counter.is_none()
                && self.pages == 1
                && page.count > 0
                && detect::names_next_page(&page.reply.headers, page.frame)
        };
        let problem = match shortfall {
            _ if has_more == Some(true) => "the reply says that there is more".to_owned(),
            Some(shortfall) if is_binding && offsets.is_some() => {
                return Err(Error::input(shortfall).with_hint("narrow the request if the server caps offsets; if its total is only an estimate, set total_path = \"\""));
            }
            Some(shortfall) if is_binding => shortfall,
            _ if has_more.is_none() && leads_on() => "the reply names a next page".to_owned(),
            shortfall => {
                let is_guess = matches!(way, Way::Single)
                    && has_more.is_none()
                    && self.total.is_none()
                    && detect::may_be_full(page.count);
                let guess = is_guess.then(|| format!("only the first page of {} records was read, as no paging was found; if there are more, set `paginator` and run with --full-refresh, and if not, set paginator = \"single_page\"", page.count));
                self.note = self.note.take().or(shortfall).or(guess);
                return Ok(());
            }
        };
        Err(Error::input(format!("{problem}, but paging has found no way on"))
            .with_hint(SET_PAGINATOR))
    }
}
