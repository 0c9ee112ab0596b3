//! Finds a table's header among its first rows, and notices rows that are not data.

use foldhash::HashSet;

use super::Sort;
use crate::error::{Error, Result};
use crate::format::{Input, Study};
use crate::job::{HeaderKey, Reading};

const MAX_TITLE_ROWS: usize = 20;
const MAX_KNOWN_NAMES: usize = 1024;
const YEARS: std::ops::RangeInclusive<i64> = 1900..=2100;
pub const ASK_SKIP_ROWS: &str =
    "say how many lines stand above the header with `skip_rows`, which may be 0";
const ASK_HEADER: &str = "set header = true, or false, or to a list of names if the file has none; title rows above a header need `skip_rows`";

#[derive(Debug, Default, PartialEq)]
pub struct Header {
    /// No two make the same column.
    pub names: Vec<String>,
    /// How many cells a row has at least.
    pub width: usize,
    pub delimiter: Option<u8>,
    pub sheet: Option<String>,
    /// What was detected, as a job would set it.
    pub settings: Vec<String>,
}

/// The first rows of a table, without the empty ones.
pub struct Sample(pub Vec<SampleRow>);

pub struct SampleRow {
    /// Trimmed.
    pub cells: Vec<String>,
    pub lines_above: usize,
    /// An empty row stands above it.
    pub is_set_apart: bool,
}

impl Header {
    pub fn name(&self, index: usize) -> String {
        self.names.get(index).cloned().unwrap_or_else(|| unnamed(index))
    }

    pub(super) fn separator(&self) -> String {
        self.delimiter.map(char::from).into_iter().collect()
    }

    pub fn report(&self, file: &Input, study: &Study) {
        self.settings.iter().for_each(|setting| study.detected(setting.clone(), file));
    }
}

impl Sample {
    pub fn rows_wanted(reading: &Reading) -> usize {
        MAX_TITLE_ROWS + 20 + reading.skip_rows_after_header.unwrap_or(0)
    }

    /// Also gives how many rows come before the data.
    pub fn header(&self, study: &Study) -> Result<(Header, usize)> {
        let (reading, rows) = (&study.resource.reading, &self.0);
        let (top, mut header) = (self.titles(study), Header::default());
        let Some(first) = rows.get(top) else { return Ok((header, 0)) };
        if top > 0 {
            header.settings.push(format!("skip_rows = {}", first.lines_above));
        }
        let is_there = match &reading.header {
            Some(given) => *given == HeaderKey::IsThere(true),
            None => self.has_header(top, study)?,
        };
        let cells = match &reading.header {
            Some(HeaderKey::Names(names)) => names.clone(),
            _ if is_there => first.cells.clone(),
            _ => vec![String::new(); first.cells.len()],
        };
        if !is_there && reading.header.is_none() {
            header.settings.push("header = false".to_owned());
        }
        if is_there && reading.skip_rows_after_header.is_none() && self.has_units(top + 1, reading)
        {
            return Err(Error::input(format!(
                "the row below the header ({}) may hold units or more names, and not data",
                preview(&rows[top + 1].cells)
            ))
            .with_hint("set skip_rows_after_header = 1 to leave it out, or 0 to load it; if it is the header itself, set `skip_rows`"));
        }
        if is_there
            && reading.skip_rows.is_none()
            && self.may_be_title(top)
            && !self.is_known(top, study)
        {
            return Err(Error::input(format!(
                "the first row ({}) may be a title or the header",
                preview(&cells)
            ))
            .with_hint(ASK_SKIP_ROWS));
        }
        if !reading.allow_short_rows {
            header.width = if is_there { filled(&cells) } else { cells.len() };
        }
        let names = cells.iter().filter(|cell| !cell.is_empty()).map(|cell| cell.to_lowercase());
        study.learn(|habits| {
            habits.names.extend(names.take(MAX_KNOWN_NAMES.saturating_sub(habits.names.len())))
        });
        header.names = distinct(cells, study);
        let skipped = usize::from(is_there) + reading.skip_rows_after_header.unwrap_or(0);
        Ok((header, rows.len().min(top + skipped)))
    }

    /// How many rows stand above the header.
    pub fn titles(&self, study: &Study) -> usize {
        let reading = &study.resource.reading;
        let is_given = reading.skip_rows.is_some()
            || reading.header.as_ref().is_some_and(|given| *given != HeaderKey::IsThere(true));
        let places = 0..if is_given { 0 } else { self.0.len().min(MAX_TITLE_ROWS + 1) };
        let known = places.clone().find(|&row| self.is_known(row, study));
        known.or_else(|| places.skip(1).find(|&row| self.is_header_below_titles(row))).unwrap_or(0)
    }

    /// Most of its cells were names in the resource's earlier files.
    fn is_known(&self, row: usize, study: &Study) -> bool {
        let cells = &self.0[row].cells;
        let known = study.learn(|habits| {
            cells.iter().filter(|cell| habits.names.contains(&cell.to_lowercase())).count()
        });
        known > 1 && known * 2 > count(cells)
    }

    /// It is mostly blank, above a full row of text.
    fn may_be_title(&self, row: usize) -> bool {
        let [own, next, ..] = &self.0[row..] else { return false };
        let is_padded = own.cells.len() == next.cells.len();
        is_padded
            && count(&own.cells) * 2 <= count(&next.cells)
            && !is_index(&own.cells)
            && self.reads_like_names(row + 1)
    }

    pub fn width(&self, row: usize) -> usize {
        self.0.get(row).map_or(0, |row| filled(&row.cells))
    }

    /// Whether the rows from here have as many cells as each other. The last may be a footer.
    pub fn is_even(&self, from: usize) -> bool {
        let rows = self.0.get(from..).unwrap_or_default();
        let rows = &rows[..rows.len() - usize::from(rows.len() > 2)];
        rows.iter().all(|row| row.cells.len() == rows[0].cells.len())
    }

    /// The row is much fuller than all above it and reads like names, and something else says so too.
    fn is_header_below_titles(&self, row: usize) -> bool {
        let (titles, SampleRow { cells: names, is_set_apart, .. }) = (&self.0[..row], &self.0[row]);
        let all =
            |holds: &dyn Fn(&[String]) -> bool| titles.iter().all(|title| holds(&title.cells));
        let is_slight = |title: &[String]| count(title) == 1 || title.len() < names.len();
        let is_padded_title = |title: &[String]| count(title) == 1 && title.len() == names.len();
        // Those would be a note beside the table, and not names below a row of groups.
        let has_gaps = names
            .iter()
            .skip_while(|name| name.is_empty())
            .take(count(names))
            .any(String::is_empty);
        all(&|title| count(title) < count(names))
            && self.is_even(row)
            && self.reads_like_names(row)
            && (self.heads_values(row)
                && (*is_set_apart
                    || all(&|title| {
                        is_slight(title)
                            || count(title) * 2 <= count(names) + 1 && !is_index(title) && !has_gaps
                    }))
                || *is_set_apart && all(&is_slight)
                || all(&|title| count(title) == 1 && title[0].starts_with('#'))
                || count(names) > 2 && !has_gaps && row + 1 < self.0.len() && all(&is_padded_title))
    }

    fn reads_like_names(&self, row: usize) -> bool {
        let cells = &self.0[row].cells;
        !cells.iter().any(|cell| stands_for_null(cell))
            && (!cells.iter().any(|cell| sort_of(cell).is_some()) || self.has_labels(row))
    }

    fn heads_values(&self, row: usize) -> bool {
        let mut names = self.0[row].cells.iter().enumerate();
        names.any(|(column, name)| !name.is_empty() && self.sort_below(row, column).is_some())
    }

    /// Of all the cells below a row, if there are any and they are alike.
    fn sort_below(&self, row: usize, column: usize) -> Option<Sort> {
        let mut sorts = self.below(row, column).map(sort_of);
        sorts.next()?.filter(|&first| sorts.all(|sort| sort == Some(first)))
    }

    fn below(&self, row: usize, column: usize) -> impl Iterator<Item = &str> {
        let cells = self.0.iter().skip(row + 1).filter_map(move |row| row.cells.get(column));
        cells.map(String::as_str).filter(|cell| !cell.is_empty() && !stands_for_null(cell))
    }

    /// Whether the row's values name columns, as a run of years does, or dates above numbers.
    fn has_labels(&self, row: usize) -> bool {
        let cells = self.0[row].cells.iter().enumerate();
        let values = Vec::from_iter(cells.filter(|(_, cell)| sort_of(cell).is_some()));
        let year = |cell: &str| cell.parse().ok().filter(|year| YEARS.contains(year));
        let is_year = |&(column, cell): &(usize, &String)| {
            year(cell).is_some() && !self.below(row, column).any(|cell| year(cell).is_some())
        };
        let is_date = |&(column, cell): &(usize, &String)| {
            sort_of(cell) == Some(Sort::Time) && self.sort_below(row, column) == Some(Sort::Number)
        };
        values.len() > 1 && values.iter().all(is_year)
            || !values.is_empty() && values.iter().all(is_date)
    }

    /// A resource's files all have a header, or none has.
    fn has_header(&self, row: usize, study: &Study) -> Result<bool> {
        let first = &self.0[row].cells;
        let is_odd = |cell: &String| sort_of(cell).is_some() || cell.starts_with("# ");
        let mut later = row + 1..self.0.len().min(MAX_TITLE_ROWS);
        let is_better =
            |row| self.is_even(row) && self.reads_like_names(row) && self.heads_values(row);
        if study.resource.reading.skip_rows.is_none()
            && first.iter().any(is_odd)
            && !self.has_labels(row)
            && later.any(is_better)
        {
            return Err(
                Error::input("the first row does not read like a header").with_hint(ASK_SKIP_ROWS)
            );
        }
        let seems = self.seems_header(row);
        let known = study.learn(|habits| {
            seems.map(|seems| *habits.has_header.get_or_insert(seems)).or(habits.has_header)
        });
        let problem = match (seems, known) {
            (Some(true), Some(false)) => "reads like a header, though other files have none",
            (Some(false), Some(true)) => "reads like data, though other files have a header",
            (None, Some(true) | None) | (Some(_), None) => "may be a header or data",
            (_, Some(known)) => return Ok(known),
        };
        Err(Error::input(format!("the first row ({}) {problem}", preview(first)))
            .with_hint(ASK_HEADER))
    }

    fn seems_header(&self, row: usize) -> Option<bool> {
        let cells = &self.0[row].cells;
        let sorts =
            cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty() && !stands_for_null(cell));
        let sorts = Vec::from_iter(
            sorts.map(|(column, cell)| (sort_of(cell), self.sort_below(row, column))),
        );
        if sorts.iter().all(|(own, _)| own.is_none())
            || sorts.iter().any(|(own, below)| own.is_none() && below.is_some())
            || self.has_labels(row)
        {
            return Some(true);
        }
        // Years, sizes, percentiles and the numbers that pandas gives columns are labels too.
        let number = |cell: &String| cell.trim_end_matches('%').parse::<i32>().ok().map(i64::from);
        let numbers = Vec::from_iter(cells.iter().filter_map(number));
        let is_all = numbers.len() == sorts.iter().filter(|(own, _)| own.is_some()).count();
        let may_be_labels = is_all
            && match numbers[..] {
                [one] => YEARS.contains(&one) || one == 0 && is_index(cells),
                [one, next] => one + 1 == next,
                _ => numbers.is_sorted_by(|one, next| one < next),
            };
        (!may_be_labels && sorts.iter().all(|(own, below)| own.is_none() || own == below))
            .then_some(false)
    }

    /// It has words where all later rows have values, and no value of its own.
    fn has_units(&self, row: usize, reading: &Reading) -> bool {
        let Some(SampleRow { cells, .. }) = self.0.get(row) else { return false };
        let is_word = |cell: &String| {
            !cell.is_empty() && !stands_for_null(cell) && !reading.null_values.contains(cell)
        };
        let is_misfit = |&(column, cell): &(usize, &String)| {
            is_word(cell) && self.sort_below(row, column).is_some()
        };
        let is_gap = |(column, cell): (usize, &String)| {
            cell.is_empty() && self.below(row, column).count() == self.0.len() - row - 1
        };
        let misfits = cells.iter().enumerate().filter(is_misfit).count();
        let is_bracketed =
            |cell: &String| cell.starts_with(['[', '(']) && cell.ends_with([']', ')']);
        !cells.iter().any(|cell| sort_of(cell).is_some())
            && (misfits > 1
                || misfits == 1
                    && (self.0[row].is_set_apart
                        || cells.iter().filter(|cell| is_word(cell)).count() == 1
                            && cells.iter().enumerate().any(is_gap)
                        || cells.iter().any(is_bracketed)))
    }
}

/// The width of a row without the empty cells at its end.
pub fn filled(row: &[String]) -> usize {
    row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

fn unnamed(index: usize) -> String {
    format!("column_{}", index + 1)
}

fn distinct(mut names: Vec<String>, study: &Study) -> Vec<String> {
    let column = |name: &String| study.resource.naming.normalize(name);
    let given = HashSet::from_iter(names.iter().filter(|name| !name.is_empty()).map(column));
    let mut repeats = foldhash::HashMap::<String, usize>::default();
    for (index, name) in names.iter_mut().enumerate() {
        let is_blank = name.is_empty();
        let stem = if is_blank { unnamed(index) } else { name.clone() };
        let (key, mut is_taken) = (column(&stem), true);
        let seen = repeats.entry(key.clone()).or_default();
        while is_taken {
            *seen += 1;
            *name = if *seen == 1 { stem.clone() } else { format!("{key}_{seen}") };
            is_taken = (is_blank || *seen > 1) && given.contains(&column(name));
        }
    }
    names
}

pub(super) fn count(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.is_empty()).count()
}

/// A header whose only blank name is its first, as pandas and R write it.
fn is_index(cells: &[String]) -> bool {
    cells[0].is_empty() && count(cells) + 1 == cells.len()
}

/// Here a code such as `007` counts as a number.
fn sort_of(cell: &str) -> Option<Sort> {
    let is_code = !cell.is_empty() && cell.bytes().all(|byte| byte.is_ascii_digit());
    Sort::of_cell(cell).or(is_code.then_some(Sort::Number))
}

fn stands_for_null(cell: &str) -> bool {
    ["n/a", "null", "nan", "none", "-", "?", "\\N"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(cell))
        || cell == "NA"
        || cell.starts_with('#') && cell.ends_with(['!', '?', 'A'])
}

pub(super) fn preview(cells: &[String]) -> String {
    let cells = cells.iter().filter(|cell| !cell.is_empty());
    let text = Vec::from_iter(cells.take(4).map(|cell| String::from_iter(cell.chars().take(24))));
    text.join(", ")
}
