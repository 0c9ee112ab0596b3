//! Gives one column's cells their plain spelling.
//!
//! What a cell leaves open is settled by the job, or else by the rest of its column, the other
//! columns of its file, and the resource's other files, in that order.

use std::sync::Arc;

use super::dates::{self, Moment};
use super::numbers::{self, Rival};
use super::survey::{Seen, Survey, Traits};
use super::{Header, Sort, truth};
use crate::error::{Error, Result};
use crate::format::{Habits, Input, Study};
use crate::job::DateOrder::{self, DayFirst, MonthFirst};
use crate::job::DecimalMark::{self, Comma, Point};

/// Where cells come from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub study: &'a Study<'a>,
    pub file: &'a Input,
    pub header: &'a Header,
}

/// What is known of the table's column.
#[derive(Clone, Copy)]
pub struct Expected {
    /// None before its first value.
    pub sort: Option<Sort>,
    /// It is new, and becomes text if any cell is text.
    pub is_open: bool,
    /// The job gives it its type.
    pub is_hinted: bool,
}

#[derive(PartialEq)]
pub enum Spelling {
    AsWritten,
    /// As [`Speller::plain`] has it.
    Plain,
    Null,
}

#[derive(Default)]
pub struct Speller {
    index: usize,
    pub plain: String,
    other: String,
    /// It is settled that `1.200` is not thousands.
    pub takes_points: bool,
    /// It is settled that a comma is decimal, and none separates cells.
    takes_commas: bool,
    /// With whether that is only assumed.
    mark: Option<(Seen<DecimalMark>, bool)>,
    order: Option<Seen<DateOrder>>,
    /// What the file has shown so far of this column, at each depth.
    surveys: Vec<Arc<Survey>>,
}

impl Speller {
    pub fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }

    /// What starts the fraction in a cell without quotes.
    #[inline(always)]
    pub fn bare_mark(&self) -> u8 {
        if self.takes_commas { b',' } else { b'.' }
    }

    /// Respells a cell in the way that this column has settled on. The result may be no value at all.
    #[inline]
    pub fn read_as_before(&mut self, cell: &str) -> Option<&str> {
        match (self.mark, self.order) {
            (Some((Seen::Only(Comma), _)), _) => numbers::swap_comma(cell, &mut self.plain),
            (_, Some(Seen::Only(order))) => dates::reorder(cell, order, &mut self.plain)
                .or_else(|| Moment::read(cell)?.write(order, &mut self.plain)),
            _ => None,
        }
        .map(|()| self.plain.as_str())
    }

    pub fn read(&mut self, cell: &str, expected: Expected, source: Source) -> Result<Spelling> {
        let (trimmed, may_be) = (cell.trim(), |sort| expected.sort.is_none_or(|own| own == sort));
        if trimmed.is_empty() {
            let is_null = expected.sort.is_some() || {
                let column = self.look(source, |column| column.values + column.texts > 0)?;
                column.values > 0 && column.texts == 0
            };
            return Ok(if is_null { Spelling::Null } else { Spelling::AsWritten });
        }
        let is_respelled = may_be(Sort::Time) && self.date(trimmed, expected, source)?
            || may_be(Sort::Number) && self.number(trimmed, expected, source)?
            || may_be(Sort::Truth) && self.truth(trimmed, expected, source)?;
        if is_respelled {
            return Ok(Spelling::Plain);
        }
        let sort = Sort::of_plain(trimmed);
        if sort.is_none() && expected.is_open {
            self.tell_why_text(trimmed, expected, source)?;
        }
        trimmed.clone_into(&mut self.plain);
        let is_padded = trimmed.len() < cell.len() && (sort.is_some() || !expected.is_open);
        Ok(if is_padded { Spelling::Plain } else { Spelling::AsWritten })
    }

    fn truth(&mut self, cell: &str, expected: Expected, source: Source) -> Result<bool> {
        let Some(is_true) = truth(cell) else { return Ok(false) };
        is_true.to_string().clone_into(&mut self.plain);
        // `NO` is also Norway.
        Ok(is_true || expected.sort.is_some() || cell.len() > 2 || {
            self.look(source, |column| column.has_yes || column.texts > 0)?.has_yes
        })
    }

    fn date(&mut self, cell: &str, expected: Expected, source: Source) -> Result<bool> {
        let reading = &source.study.resource.reading;
        let mut formats = reading.date_formats.iter();
        if formats.any(|format| dates::read_as(format, cell, &mut self.plain).is_some()) {
            // Any number of eight digits might pass for a date.
            let is_date = expected.sort.is_some() || Sort::of_plain(cell) != Some(Sort::Number);
            let differs = |format: &Vec<_>| {
                dates::read_as(format, cell, &mut self.other).is_some() && self.other != self.plain
            };
            let is_disputed = is_date && formats.any(differs);
            return if is_disputed {
                self.disputed_date(cell, expected, source)
            } else {
                Ok(is_date)
            };
        }
        let Some(moment) = Moment::read(cell) else { return Ok(false) };
        let order = match reading.date_order {
            _ if !moment.needs_order() => Seen::Only(DayFirst),
            Some(given) => Seen::Only(given),
            None => self.order(&moment, source)?,
        };
        let problem = match order {
            Seen::Only(order) if moment.write(order, &mut self.plain).is_some() => return Ok(true),
            Seen::Only(DayFirst) => "has its month first, unlike the other dates",
            Seen::Only(MonthFirst) => "has its day first, unlike the other dates",
            Seen::Both => "is among dates of which some have the day first and some the month",
            Seen::Nothing => "can be read in more than one order, and no other date says in which",
        };
        let mut formats = Vec::from([DayFirst, MonthFirst].map(|order| moment.format(order)));
        formats.extend(moment.may_start_with_year().then(|| "%y/%m/%d".to_owned()));
        let hint = format!("set date_format = \"{}\"", formats.join("\" or \""));
        self.refuse(cell, problem, &hint, expected, source)
    }

    /// Two of the job's formats read the cell differently, so its whole column must speak for one.
    fn disputed_date(&mut self, cell: &str, expected: Expected, source: Source) -> Result<bool> {
        let index = self.index;
        let sure = self.survey(source, |_| false)?.column(index).sure_formats;
        let mut readings = dates::readings(&source.study.resource.reading.date_formats, cell);
        readings.retain(|(format, _)| sure & format != 0);
        let others = match &mut readings[..] {
            [(_, only)] => {
                std::mem::swap(&mut self.plain, only);
                return Ok(true);
            }
            [] => "no other date says which holds",
            _ => "the column has dates in both",
        };
        let problem = format!("fits two formats in `date_format`, and {others}");
        let hint = "keep only one of the two; files that differ in this need a job each, and those jobs can fill one table";
        self.refuse(cell, &problem, hint, expected, source)
    }

    fn order(&mut self, moment: &Moment, source: Source) -> Result<Seen<DateOrder>> {
        let Source { study, file, .. } = source;
        if let Some(order) = self.order {
            return Ok(order);
        }
        let mut order = self.in_file(source, |column| column.order, |_, _| false)?;
        let style = self.surveys.last().and_then(|survey| survey.date_style(self.index));
        let is_assumed = order.is_nothing();
        if let Some(style) = style.as_ref().filter(|_| is_assumed) {
            let habits = study.surveys.of_all_files(study);
            order = habits.date_orders.get(style).copied().unwrap_or_default();
        }
        if is_assumed || !self.is_mostly_text() {
            study.learn(|habits| habits.add_order(style, order));
            if let Seen::Only(order) = order {
                let setting = format!("date_format = \"{}\"", moment.format(order));
                study.settled(setting, is_assumed, file);
            }
        }
        // An order that is kept would also be used for the cells that the job's formats read.
        self.order = study.resource.reading.date_formats.is_empty().then_some(order);
        Ok(order)
    }

    fn number(&mut self, cell: &str, expected: Expected, source: Source) -> Result<bool> {
        let by_point = numbers::read(cell, Point, &mut self.plain);
        let by_comma = numbers::read(cell, Comma, &mut self.other);
        let rival = match by_point.or(by_comma) {
            None => return Ok(false),
            Some(Rival::Dotted) if source.header.delimiter != Some(b';') => Rival::Label,
            Some(rival) => rival,
        };
        let is_number = match rival {
            Rival::Unit => expected.is_hinted,
            Rival::Label if expected.is_open => {
                self.look(source, |column| column.has_sure_number || column.texts > 0)?
                    .has_sure_number
            }
            _ => true,
        };
        let is_same = by_point.is_some() && by_comma.is_some() && self.plain == self.other;
        let is_plain = self.plain == cell && by_comma.is_none();
        if !is_number || is_same || by_point.is_some() && is_plain {
            return Ok(is_number);
        }
        let given = source.study.resource.reading.decimal_separator;
        let (mark, is_assumed) = match given {
            Some(given) => *self.mark.insert((Seen::Only(given), false)),
            None => self.mark(source)?,
        };
        let has_lists = source.header.delimiter == Some(b',');
        let is_sure = !is_assumed || has_lists || !cell.contains(',');
        self.takes_points = mark == Seen::Only(Point);
        self.takes_commas = mark == Seen::Only(Comma) && !has_lists;
        let problem = match (mark, by_point.is_some(), by_comma.is_some()) {
            (Seen::Only(Point), true, _) if is_sure => return Ok(true),
            (Seen::Only(Comma), true, true) if is_assumed && !cell.contains(',') => {
                "may have three decimals or be thousands, since other numbers have a decimal comma"
            }
            (Seen::Only(Comma), _, true) => {
                std::mem::swap(&mut self.plain, &mut self.other);
                return Ok(true);
            }
            _ if given.is_some() || rival == Rival::Label => return Ok(false),
            (Seen::Only(Point), ..) if rival == Rival::List && has_lists && !is_assumed => {
                return Ok(false);
            }
            (Seen::Both, ..) => "is among numbers with a decimal point and with a decimal comma",
            (_, true, true) => {
                "may have three decimals or be thousands, and no other number says which"
            }
            _ if is_assumed && has_lists && rival == Rival::List => {
                "may be a number with a decimal comma, or a list"
            }
            _ => "has another decimal separator than the numbers before it",
        };
        self.refuse(cell, problem, "set decimal_separator = \".\" or \",\"", expected, source)
    }

    fn mark(&mut self, source: Source) -> Result<(Seen<DecimalMark>, bool)> {
        let Source { study, file, header } = source;
        if let Some(mark) = self.mark {
            return Ok(mark);
        }
        // Semicolons and dates with dots come from where commas are decimal.
        let is_point_usual = |survey: &Survey, column: &Traits| match header.delimiter {
            Some(b',') => true,
            Some(b';') => false,
            _ => !survey.has_dotted_dates && !column.has_comma,
        };
        let is_enough =
            |survey: &Survey, column: &Traits| column.has_doubt && is_point_usual(survey, column);
        let mut mark = self.in_file(source, |column| column.mark, is_enough)?;
        let may_assume =
            self.surveys.last().is_some_and(|last| is_point_usual(last, &last.column(self.index)));
        let is_borrowed = mark.is_nothing();
        if is_borrowed {
            let habits =
                if may_assume { &study.remembered } else { study.surveys.of_all_files(study) };
            mark = habits.decimal_marks.get(&header.separator()).copied().unwrap_or_default();
        }
        if !self.is_mostly_text() {
            source.learn_mark(mark);
            let letter = match mark {
                Seen::Only(Comma) => Some(','),
                Seen::Only(Point) if !may_assume => Some('.'),
                _ => None,
            };
            if let Some(letter) = letter {
                study.settled(format!("decimal_separator = \"{letter}\""), is_borrowed, file);
            }
        }
        // Between commas a bare `1.250` is so usual that only its own column can overrule that.
        let has_own =
            self.surveys.iter().any(|survey| !survey.column(self.index).mark.is_nothing());
        Ok(*self.mark.insert(match mark {
            Seen::Nothing if may_assume => (Seen::Only(Point), true),
            Seen::Only(Comma) => (mark, header.delimiter == Some(b',') && !has_own),
            _ => (mark, false),
        }))
    }

    /// What the column shows, or failing that the file's other columns.
    fn in_file<T: Copy + PartialEq>(
        &mut self,
        source: Source,
        aspect: impl Fn(&Traits) -> Seen<T>,
        is_enough: impl Fn(&Survey, &Traits) -> bool,
    ) -> Result<Seen<T>> {
        let index = self.index;
        let survey = self.survey(source, |survey| {
            let column = survey.column(index);
            !aspect(&column).is_nothing()
                || is_enough(survey, &column)
                || survey.is_fair() && !survey.overall(&aspect).is_nothing()
        })?;
        let own = aspect(&survey.column(index));
        Ok(if own.is_nothing() { survey.overall(&aspect) } else { own })
    }

    /// Near the start of the file only, since many columns may ask.
    fn look(&mut self, source: Source, is_enough: impl Fn(&Traits) -> bool) -> Result<Traits> {
        let index = self.index;
        Ok(self
            .survey(source, |survey| survey.is_fair() || is_enough(&survey.column(index)))?
            .column(index))
    }

    /// The shallowest that is enough.
    fn survey(&mut self, source: Source, is_enough: impl Fn(&Survey) -> bool) -> Result<&Survey> {
        let mut depth = 0;
        loop {
            if self.surveys.len() == depth {
                let Source { study, file, header } = source;
                let sequel = self.surveys.last().map(|before| (&**before, self.index));
                self.surveys.push(study.surveys.of(file, header, sequel, study)?);
            }
            if self.surveys[depth].is_whole || is_enough(&self.surveys[depth]) {
                return Ok(&self.surveys[depth]);
            }
            depth += 1;
        }
    }

    fn is_mostly_text(&self) -> bool {
        let column = self.surveys.first().map(|survey| survey.column(self.index));
        column.is_some_and(|column| column.texts > column.values)
    }

    /// A column that becomes text keeps the cell as it is written, so nothing is in doubt.
    fn refuse(
        &mut self,
        cell: &str,
        problem: &str,
        hint: &str,
        expected: Expected,
        source: Source,
    ) -> Result<bool> {
        let index = self.index;
        let has_text = |survey: &Survey| survey.column(index).texts > 0;
        if expected.is_open && has_text(self.survey(source, has_text)?) {
            return Ok(false);
        }
        let name = source.header.name(self.index);
        Err(Error::input(format!("\"{cell}\" in column `{name}` {problem}")).with_hint(hint))
    }

    /// A column of numbers or dates that one cell turns into text would come as a surprise.
    fn tell_why_text(&mut self, cell: &str, expected: Expected, source: Source) -> Result<()> {
        let is_code = cell.bytes().all(|byte| byte.is_ascii_digit());
        if is_code
            || expected.sort.is_none() && {
                let column = self.look(source, |_| true)?;
                column.values <= column.texts
            }
        {
            return Ok(());
        }
        let (name, cell) =
            (source.header.name(self.index), String::from_iter(cell.chars().take(40)));
        let note = format!(
            "{}: `{name}` is text because of \"{cell}\"; `null_values` or a `data_type` would change that, before the first load",
            source.file.name
        );
        source.study.note(&name, note);
        Ok(())
    }
}

impl Source<'_> {
    /// Plain numbers ask nothing, yet a later file with semicolons may need to know their mark.
    pub fn notice_mark(self) -> Result<()> {
        let is_known = |habits: &mut Habits| {
            matches!(habits.decimal_marks.get(";"), Some(Seen::Only(Point) | Seen::Both))
        };
        if self.header.delimiter == Some(b';') && !self.study.learn(is_known) {
            let survey = self.study.surveys.of(self.file, self.header, None, self.study)?;
            self.learn_mark(survey.overall(|column| column.mark));
        }
        Ok(())
    }

    fn learn_mark(self, mark: Seen<DecimalMark>) {
        if !mark.is_nothing() {
            let separator = self.header.separator();
            self.study.learn(|habits| habits.decimal_marks.entry(separator).or_default().add(mark));
        }
    }
}
