//! Reads ahead in a file to see how its columns are written. Only a cell in doubt asks for that.

use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::dates::{self, Moment, Spread};
use super::numbers::{self, Rival};
use super::{Header, Sort, truth};
use crate::error::Result;
use crate::format::csv::Splitter;
use crate::format::reader::Reader;
use crate::format::{Habits, Input, Records, Study, as_text, sheet};
use crate::job::DecimalMark::{self, Comma, Point};
use crate::job::{DateOrder, Format, Reading};
use crate::parallel::lock;

/// The first survey of a file reads one step, and each sequel goes half as far again, or to `FAIR_STEPS`.
const STEP_BYTES: usize = 64 << 10;
/// From here on, what other columns and files show is as good as a column's own values, and only
/// the columns in doubt are looked at.
const FAIR_STEPS: u64 = 16;

/// Which of two ways of writing something have turned up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen<T> {
    #[default]
    Nothing,
    Both,
    #[serde(untagged)]
    Only(T),
}

/// What the cells of a column have shown.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    pub mark: Seen<DecimalMark>,
    pub order: Seen<DateOrder>,
    /// Between the numbers of dates such as `31.01.2024`.
    joint: Seen<char>,
    /// A bit for each of the job's date formats that is the only one to read some cell.
    pub sure_formats: u64,
    spread: Spread,
    /// How the last date began. The next is often the same day.
    last_date: Option<[u8; 10]>,
    pub values: u64,
    pub texts: u64,
    /// Some number is one thing with a decimal point and another with a comma.
    pub has_doubt: bool,
    pub has_comma: bool,
    pub has_sure_number: bool,
    pub has_yes: bool,
}

#[derive(Clone, Default)]
pub struct Survey {
    steps: u64,
    /// A column that is looked at though it was in no doubt at first.
    extra: Option<usize>,
    columns: Vec<Traits>,
    separator: String,
    pub has_dotted_dates: bool,
    pub is_whole: bool,
}

/// The file, its sheet, and the steps and extra column of the survey before.
type Key = (String, Option<String>, u64, Option<usize>);

#[derive(Default)]
pub struct Surveys {
    made: Mutex<HashMap<Key, Arc<Survey>>>,
    of_all_files: OnceLock<Habits>,
}

impl<T: Copy + PartialEq> Seen<T> {
    pub fn is_nothing(&self) -> bool {
        *self == Self::Nothing
    }

    pub fn add(&mut self, other: Self) {
        *self = match (*self, other) {
            (known, Self::Nothing) | (Self::Nothing, known) => known,
            (known, other) if known == other => known,
            _ => Self::Both,
        }
    }
}

impl Habits {
    pub(super) fn add_order(&mut self, style: Option<String>, order: Seen<DateOrder>) {
        if let Some(style) = style.filter(|_| !order.is_nothing()) {
            self.date_orders.entry(style).or_default().add(order);
        }
    }
}

impl Surveys {
    /// The first, or the sequel to one that has not settled a column.
    pub fn of(
        &self,
        file: &Input,
        header: &Header,
        before: Option<(&Survey, usize)>,
        study: &Study,
    ) -> Result<Arc<Survey>> {
        // Threads that need the same survey wait for it.
        let mut made = lock(&self.made);
        let mut survey = before.map(|(before, _)| before.clone()).unwrap_or_default();
        if let Some((_, column)) = before.filter(|&(before, column)| !before.looks_at(column)) {
            survey.extra = Some(column);
        }
        let key = (file.name.clone(), header.sheet.clone(), survey.steps, survey.extra);
        if let Some(survey) = made.get(&key) {
            return Ok(survey.clone());
        }
        let steps = if survey.steps == 0 { 1 } else { FAIR_STEPS.max(survey.steps * 3 / 2) };
        let survey = Arc::new(survey.read_on(file, header.sheet.as_deref(), steps, study)?);
        // Chunks come in the order of their files, so old surveys are rarely needed again.
        if made.len() >= 256 {
            made.clear();
        }
        made.insert(key, survey.clone());
        Ok(survey)
    }

    /// What earlier runs and the starts of this run's files have shown.
    pub fn of_all_files(&self, study: &Study) -> &Habits {
        self.of_all_files.get_or_init(|| {
            let mut habits = study.remembered.clone();
            habits.absorb(&study.elsewhere);
            let is_table =
                |file: &Input| matches!(file.format, Format::Csv | Format::Tsv | Format::Excel);
            for survey in study
                .files()
                .filter(is_table)
                .flat_map(|file| Survey::default().read_on(&file, None, FAIR_STEPS, study))
            {
                for (index, column) in survey.columns.iter().enumerate() {
                    if column.values >= column.texts {
                        habits.add_order(survey.date_style(index), column.order);
                    }
                }
                let marks = habits.decimal_marks.entry(survey.separator.clone()).or_default();
                marks.add(survey.overall(|column| column.mark));
            }
            habits
        })
    }
}

impl Survey {
    fn read_on(self, file: &Input, sheet: Option<&str>, steps: u64, study: &Study) -> Result<Self> {
        let (file, study) = (&Input { loaded: 0, ..file.clone() }, &study.aside());
        let mut reader = match sheet {
            Some(_) => {
                Reader::Sheets(sheet::Reader::open(file, study.resource, sheet, STEP_BYTES)?)
            }
            None => Reader::open(file, study, STEP_BYTES, &mut Default::default())?,
        };
        let (mut survey, mut plain) = (Self { steps, ..self.clone() }, Default::default());
        let Reading { null_values: nulls, date_formats, .. } = &study.resource.reading;
        for step in 0..steps {
            // The reader that loads the file will come to the fault, and name it.
            let Ok(Some((_, records))) = reader.next(file, study) else {
                return Ok(Self { is_whole: true, ..survey });
            };
            let mut see = |survey: &mut Self, column, cell: &str| {
                if !cell.is_empty() && !nulls.iter().any(|word| word == cell) {
                    survey.see(column, cell, &mut plain);
                    if date_formats.len() > 1
                        && let [(only, _)] = dates::readings(date_formats, cell)[..]
                    {
                        survey.traits(column).sure_formats |= only;
                    }
                }
            };
            match records {
                _ if step < self.steps => {}
                Records::Csv(text, layout) => {
                    survey.separator = layout.header.separator();
                    let text = as_text(&text).unwrap_or_default();
                    let (mut splitter, mut column) = (Splitter::new(text, layout.dialect), 0);
                    while column > 0 || layout.has_row(&mut splitter) {
                        let Ok((cell, ends_row)) = splitter.cell() else { break };
                        if column < layout.header.names.len() && self.looks_at(column) {
                            see(&mut survey, column, cell.unwrap_or_default().trim());
                        }
                        column = if ends_row { 0 } else { column + 1 };
                    }
                }
                Records::Sheet(block) => {
                    for (column, cell) in block.rows.iter().flat_map(|row| &row.cells) {
                        match cell {
                            sheet::Cell::Text(text) => see(&mut survey, *column, text.trim()),
                            sheet::Cell::Error(_) => {}
                            typed => {
                                let traits = survey.traits(*column);
                                traits.values += 1;
                                traits.has_sure_number |= matches!(typed, sheet::Cell::Number(_));
                            }
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(survey)
    }

    pub fn column(&self, index: usize) -> Traits {
        self.columns.get(index).copied().unwrap_or_default()
    }

    /// Only files that have this in common lend each other the order of day and month.
    pub fn date_style(&self, index: usize) -> Option<String> {
        let Seen::Only(joint) = self.column(index).joint else { return None };
        Some(format!("{}{joint}", self.separator))
    }

    pub fn is_fair(&self) -> bool {
        self.steps >= FAIR_STEPS
    }

    /// In its sequel.
    fn looks_at(&self, index: usize) -> bool {
        let is_in_doubt = |column: &Traits| {
            !column.joint.is_nothing() || column.has_doubt && column.mark.is_nothing()
        };
        !self.is_fair()
            || self.extra == Some(index)
            || self.columns.get(index).is_some_and(is_in_doubt)
    }

    /// Of all the columns that hold more values than text.
    pub fn overall<T: Copy + PartialEq>(&self, aspect: impl Fn(&Traits) -> Seen<T>) -> Seen<T> {
        let mut seen = Seen::Nothing;
        let columns = self.columns.iter().filter(|column| column.values >= column.texts);
        columns.for_each(|column| seen.add(aspect(column)));
        seen
    }

    fn traits(&mut self, column: usize) -> &mut Traits {
        self.columns.resize(self.columns.len().max(column + 1), Traits::default());
        &mut self.columns[column]
    }

    fn see(&mut self, column: usize, cell: &str, [by_point, by_comma]: &mut [String; 2]) {
        let (has_lists, has_dotted) = (self.separator == ",", self.separator != ";");
        let traits = self.traits(column);
        let start = cell.as_bytes().first_chunk().copied();
        if start.is_some() && start == traits.last_date {
            traits.values += 1;
            return;
        }
        let plain_sort = Sort::of_plain(cell);
        if plain_sort.is_some_and(|sort| sort != Sort::Number || !cell.contains('.')) {
            traits.values += 1;
            traits.has_sure_number |= plain_sort == Some(Sort::Number);
            return;
        }
        if let Some(moment) = Moment::read(cell) {
            traits.values += 1;
            traits.last_date = start;
            traits.joint.add(moment.joint.map_or(Seen::Nothing, Seen::Only));
            let order = moment.order().or_else(|| traits.spread.add(&moment));
            traits.order.add(order.map_or(Seen::Nothing, Seen::Only));
            self.has_dotted_dates |= moment.joint == Some('.');
            return;
        }
        let readings = (numbers::read(cell, Point, by_point), numbers::read(cell, Comma, by_comma));
        if let Some(rival) = readings.0.or(readings.1) {
            let is_sure = rival == Rival::None
                || rival == Rival::List && !has_lists
                || rival == Rival::Dotted && !has_dotted;
            match readings {
                (Some(_), Some(_)) => traits.has_doubt |= by_point != by_comma,
                _ if !is_sure && rival != Rival::Unit => traits.has_doubt = true,
                (Some(_), None) => traits.mark.add(Seen::Only(Point)),
                _ => traits.mark.add(Seen::Only(Comma)),
            }
            traits.values += 1;
            traits.has_sure_number |= is_sure;
            traits.has_comma |= cell.contains(',');
        } else if let Some(is_true) = truth(cell) {
            traits.values += 1;
            traits.has_yes |= is_true;
        } else {
            traits.texts += 1;
        }
    }
}
