//! Dates and times as people and spreadsheets write them, respelled as ISO has them.

use std::fmt::Write;
use std::ops::RangeInclusive;

use chrono::format::{Item, Parsed};
use chrono::{Datelike, Month, NaiveDate, Weekday};

use crate::job::DateOrder::{self, DayFirst, MonthFirst};

/// Two digits from 40 to 68 are as likely a birth in one century as a due date in the next.
const THIS_CENTURY: RangeInclusive<u32> = 0..=39;
const LAST_CENTURY: RangeInclusive<u32> = 69..=99;

/// A date whose day and month may have yet to be told apart.
pub struct Moment<'a> {
    year: u32,
    /// The month and then the day, or if there is a `joint` the two numbers as they are written.
    pair: (u32, u32),
    pub joint: Option<char>,
    has_short_year: bool,
    time: Option<Time<'a>>,
}

/// The first and last numbers of dates such as `24/03/25`, as sets of bits.
#[derive(Clone, Copy, Default)]
pub struct Spread(u32, u32);

struct Time<'a> {
    hour: u32,
    /// From the colon before the minutes.
    rest: &'a str,
    offset: &'a str,
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a str);

impl<'a> Moment<'a> {
    pub fn read(cell: &'a str) -> Option<Self> {
        let mut text = Cursor(Some(cell.trim()).filter(|cell| (6..64).contains(&cell.len()))?);
        let mut moment = text.attempt(Self::in_numbers).or_else(|| {
            text.attempt(|text| text.word()?.parse::<Weekday>().ok().and(text.gap()));
            text.attempt(Self::in_numbers).or_else(|| text.attempt(Self::with_month_name))
        })?;
        if !text.0.is_empty() {
            text.letter("T").map(drop).or_else(|| text.gap())?;
            moment.time = Some(Time::read(text)?);
        }
        moment.date(DayFirst).or_else(|| moment.date(MonthFirst)).map(|_| moment)
    }

    fn in_numbers(text: &mut Cursor<'a>) -> Option<Self> {
        let (first, joint) = (text.digits()?, text.letter("/.-")?);
        let mut next = |is_last: bool| {
            text.attempt(|text| text.letter(" ").filter(|_| joint == '.'));
            let digits = text.digits()?;
            (is_last || text.letter("/.-")? == joint).then_some(digits)
        };
        let (second, third) = (next(false)?, next(true)?);
        let (year, pair) =
            if first.len() == 4 { (first, [second, third]) } else { (third, [first, second]) };
        let is_padded = pair.iter().all(|digits| digits.len() == 2);
        // Versions and part numbers look much the same.
        let is_date = match (joint, first.len(), year.len()) {
            ('/', ..) | ('-', 4, _) => true,
            ('.', 1 | 2, 4) => true,
            ('.', ..) => is_padded,
            _ => year.len() == 4 && matches!(&year[..2], "19" | "20" | "99"),
        };
        let [one, other] = pair.map(|digits| digits.parse().ok().filter(|_| digits.len() <= 2));
        Some(Self {
            year: full_year(year).filter(|_| is_date)?,
            pair: (one?, other?),
            joint: (first.len() != 4).then_some(joint),
            has_short_year: year.len() == 2,
            time: None,
        })
    }

    /// `31 Jan 2024`, `31-JAN-24` or `January 31st, 2024`.
    fn with_month_name(text: &mut Cursor<'a>) -> Option<Self> {
        let day = |text: &mut Cursor| {
            let day = text.digits()?.parse().ok()?;
            text.attempt(|text| ["st", "nd", "rd", "th"].contains(&text.word()?).then_some(()));
            text.gap().or(Some(())).map(|()| day)
        };
        let month = |text: &mut Cursor| {
            let month = match text.word()? {
                "Sept" => Month::September,
                name => name.parse().ok()?,
            };
            text.gap().or(Some(())).map(|()| month.number_from_month())
        };
        let pair = match text.attempt(day) {
            Some(day) => (month(text)?, day),
            None => (month(text)?, day(text)?),
        };
        let year = full_year(text.digits()?)?;
        Some(Self { year, pair, joint: None, has_short_year: false, time: None })
    }

    pub fn date(&self, order: DateOrder) -> Option<NaiveDate> {
        let (first, second) = self.pair;
        let is_swapped = self.joint.is_some() && order == DayFirst;
        let (month, day) = if is_swapped { (second, first) } else { (first, second) };
        NaiveDate::from_ymd_opt(self.year as i32, month, day)
    }

    /// Whether it matters if days or months come first.
    pub fn needs_order(&self) -> bool {
        self.date(DayFirst) != self.date(MonthFirst) || self.may_start_with_year()
    }

    /// The order that it shows, if no other fits.
    pub fn order(&self) -> Option<DateOrder> {
        match (self.date(DayFirst), self.date(MonthFirst)) {
            (Some(_), None) if !self.may_start_with_year() => Some(DayFirst),
            (None, Some(_)) => Some(MonthFirst),
            _ => None,
        }
    }

    /// As `24/03/25` may.
    pub fn may_start_with_year(&self) -> bool {
        self.has_short_year && self.joint == Some('/') && (1..=31).contains(&(self.year % 100))
    }

    /// The `date_format` for dates like this one.
    pub fn format(&self, order: DateOrder) -> String {
        let (joint, year) =
            (self.joint.unwrap_or('/'), if self.has_short_year { 'y' } else { 'Y' });
        let (first, second) = if order == DayFirst { ('d', 'm') } else { ('m', 'd') };
        format!("%{first}{joint}%{second}{joint}%{year}")
    }

    pub fn write(&self, order: DateOrder, plain: &mut String) -> Option<()> {
        write_date(self.date(order)?, plain);
        self.time.iter().for_each(|time| time.write(plain));
        Some(())
    }
}

impl Spread {
    /// Days run through a month while years stand still.
    pub fn add(&mut self, moment: &Moment) -> Option<DateOrder> {
        if moment.may_start_with_year() && moment.date(MonthFirst).is_none() {
            *self = Self(self.0 | 1 << moment.pair.0, self.1 | 1 << (moment.year % 100));
        }
        (self.0 >= 1 << 28 && self.0.count_ones() > self.1.count_ones() + 2).then_some(DayFirst)
    }
}

impl<'a> Time<'a> {
    fn write(&self, plain: &mut String) {
        plain.push('T');
        push_pair(self.hour, plain);
        plain.extend([self.rest, self.offset]);
    }

    fn read(mut text: Cursor<'a>) -> Option<Self> {
        let mut hour: u32 = text.digits().filter(|digits| digits.len() <= 2)?.parse().ok()?;
        let rest = text.span(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.' | b','))?;
        if text.0.is_empty() {
            return rest.starts_with(':').then_some(Self { hour, rest, offset: "" });
        }
        text.0 = text.0.trim_start();
        let half = text.attempt(|text| {
            let word = text.word()?;
            ["am", "pm"].iter().position(|half| half.eq_ignore_ascii_case(word))
        });
        if let Some(half) = half {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * half as u32;
        }
        let zone = text.0.trim_start();
        let offset = zone.strip_prefix("UTC").or(zone.strip_prefix("GMT")).unwrap_or(zone);
        let is_offset = offset.is_empty() || offset == "Z" || offset.starts_with(['+', '-']);
        (rest.starts_with(':') && is_offset).then_some(Self { hour, rest, offset })
    }
}

impl<'a> Cursor<'a> {
    /// Moves on only if `read` succeeds.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    /// `is_part` takes only ASCII.
    #[inline(always)]
    fn span(&mut self, is_part: impl Fn(u8) -> bool) -> Option<&'a str> {
        let span;
        (span, self.0) = self.0.split_at(self.0.bytes().take_while(|&byte| is_part(byte)).count());
        Some(span).filter(|span| !span.is_empty())
    }

    fn digits(&mut self) -> Option<&'a str> {
        self.span(|byte| byte.is_ascii_digit())
    }

    fn word(&mut self) -> Option<&'a str> {
        self.span(|byte| byte.is_ascii_alphabetic())
    }

    fn gap(&mut self) -> Option<()> {
        self.span(|byte| matches!(byte, b' ' | b',' | b'.' | b'-' | b'/')).map(drop)
    }

    #[inline(always)]
    fn letter(&mut self, among: &str) -> Option<char> {
        let letter =
            self.0.bytes().next().filter(|&byte| among.bytes().any(|own| own == byte))? as char;
        self.0 = &self.0[1..];
        Some(letter)
    }
}

/// The common case, such as `31.01.2024 08:15`, which needs only its date turned round.
#[inline]
pub fn reorder(cell: &str, order: DateOrder, plain: &mut String) -> Option<()> {
    let [_, _, joint @ (b'.' | b'/'), _, _, next, _, _, _, _, time @ ..] = cell.as_bytes() else {
        return None;
    };
    if joint != next || !matches!(time, [] | [b' ', _, _, b':', .., b'0'..=b'9']) {
        return None;
    }
    let (first, second) = (cell.get(..2)?, cell.get(3..5)?);
    let (month, day) = if order == DayFirst { (second, first) } else { (first, second) };
    plain.clear();
    plain.extend([cell.get(6..10)?, "-", month, "-", day, cell.get(10..)?]);
    Some(())
}

/// By hand, since the formatting machinery would take longer than all the rest.
fn write_date(date: NaiveDate, plain: &mut String) {
    plain.clear();
    push_pair(date.year() as u32 / 100, plain);
    push_pair(date.year() as u32, plain);
    for part in [date.month(), date.day()] {
        plain.push('-');
        push_pair(part, plain);
    }
}

fn push_pair(number: u32, plain: &mut String) {
    plain.push(char::from(b'0' + (number / 10 % 10) as u8));
    plain.push(char::from(b'0' + (number % 10) as u8));
}

fn full_year(digits: &str) -> Option<u32> {
    match (digits.len(), digits.parse().ok()?) {
        (4, year @ 1..) => Some(year),
        (2, year) if THIS_CENTURY.contains(&year) => Some(2000 + year),
        (2, year) if LAST_CENTURY.contains(&year) => Some(1900 + year),
        _ => None,
    }
}

/// Writes what `cell` spells in a job's `date_format`. A time may follow a format that has none.
pub fn read_as(format: &[Item], cell: &str, plain: &mut String) -> Option<()> {
    let mut parsed = Parsed::new();
    let rest = chrono::format::parse_and_remainder(&mut parsed, cell.trim(), format.iter()).ok()?;
    // `%Y` also takes two digits, as a year of antiquity.
    let date = parsed.to_naive_date().ok().filter(|date| (100..=9999).contains(&date.year()))?;
    write_date(date, plain);
    match (parsed.hour_mod_12(), rest.strip_prefix([' ', 'T'])) {
        (None, Some(time)) => Time::read(Cursor(time))?.write(plain),
        _ if !rest.is_empty() => return None,
        (None, None) => {}
        _ if parsed.offset().is_some() => *plain = parsed.to_datetime().ok()?.to_rfc3339(),
        _ => write!(plain, "T{:?}", parsed.to_naive_time().ok()?).ok()?,
    }
    Some(())
}

/// What each format that reads `cell` makes of it, with a bit for that format.
pub fn readings(formats: &[Vec<Item>], cell: &str) -> Vec<(u64, String)> {
    let reading = |(index, format): (usize, &Vec<Item>)| {
        let mut plain = String::new();
        read_as(format, cell, &mut plain).map(|()| (1 << index.min(63), plain))
    };
    formats.iter().enumerate().filter_map(reading).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_respelled_and_near_misses_are_not() {
        for (cell, order, expected) in [
            ("31/01/2024", DayFirst, Some("2024-01-31")),
            ("1/31/24 8:05 PM", MonthFirst, Some("2024-01-31T20:05")),
            ("1/2/2024 12:00:30 am", MonthFirst, Some("2024-01-02T00:00:30")),
            ("1. 2. 2024", DayFirst, Some("2024-02-01")),
            ("31.12.99", DayFirst, Some("1999-12-31")),
            ("2024/1/2", DayFirst, Some("2024-01-02")),
            ("2024-01-02 08:15:00.5 UTC", DayFirst, Some("2024-01-02T08:15:00.5")),
            ("31-JAN-24", MonthFirst, Some("2024-01-31")),
            ("January 2nd, 2024", DayFirst, Some("2024-01-02")),
            ("Wed, 31 Jan 2024 08:15:00 +0100", DayFirst, Some("2024-01-31T08:15:00+0100")),
            ("31/01/2024", MonthFirst, None),
            ("30/02/2024", DayFirst, None),
            ("1/2/55", DayFirst, None),
            ("1.2.10", DayFirst, None),
            ("2024.1.2", DayFirst, None),
            ("10-11-1234", DayFirst, None),
            ("12-03-15", DayFirst, None),
            ("May 2024", DayFirst, None),
            ("1/2/2024 13:00 PM", DayFirst, None),
            ("1/2/2024 08:15 CET", DayFirst, None),
        ] {
            let mut plain = String::new();
            let found = Moment::read(cell).and_then(|moment| moment.write(order, &mut plain));
            assert_eq!(found.map(|()| plain.as_str()), expected, "{cell}");
        }
    }
}
