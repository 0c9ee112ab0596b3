//! Numbers as people and spreadsheets write them, respelled as JSON has them.

use crate::job::DecimalMark;

const CURRENCIES: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];

/// What else the cell of a number could be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rival {
    None,
    /// `1,2`, where commas also separate cells.
    List,
    /// Such as `(12)`, `+44`, `612 345 678` or `192.168.100.200`.
    Label,
    /// `100.200.300`, which is a part number unless semicolons separate cells.
    Dotted,
    /// It has a currency or a percent sign, which a number would lose.
    Unit,
}

/// Whether a cell that JSON reads as a fraction might be thousands, as `1.200` is in German.
#[inline(always)]
pub fn may_be_grouped(cell: &[u8]) -> bool {
    // The rare test goes first, since lengths vary too much to predict.
    cell.get(cell.len().saturating_sub(4)) == Some(&b'.') && (5..=8).contains(&cell.len())
}

/// Writes the number that `cell` spells where `mark` starts the fraction.
pub fn read(cell: &str, mark: DecimalMark, plain: &mut String) -> Option<Rival> {
    if cell.len() > 100 || cell.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return None;
    }
    let narrowed: String;
    let mut text = cell.trim();
    if !text.is_ascii() {
        narrowed = text.chars().map(narrow).collect();
        text = &narrowed;
    }
    let mut affixes = Affixes::default();
    let text = affixes.strip(text)?;
    let (digits, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let (point, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = digits.split_once(point).unwrap_or((digits, ""));
    let has_fraction = whole.len() < digits.len();
    let joint = whole.chars().find(|letter| !letter.is_ascii_digit());
    let is_well_formed = match joint {
        Some(joint) => {
            [thousands, ' ', '\u{a0}', '\u{202f}', '\'', '’'].contains(&joint)
                && is_grouped(whole, joint)
        }
        None => whole == "0" || !whole.starts_with('0') && (has_fraction || !whole.is_empty()),
    };
    let has_exponent = !exponent.is_empty();
    if !is_well_formed
        || has_fraction && !is_digits(fraction)
        || has_exponent && (affixes.is_percent || exponent[1..].parse::<i16>().is_err())
    {
        return None;
    }
    plain.clear();
    plain.extend(affixes.is_negative.then_some('-'));
    plain.extend(whole.chars().filter(char::is_ascii_digit));
    plain.extend(if has_fraction { [".", fraction] } else { ["", ""] });
    plain.push_str(if affixes.is_percent { "e-2" } else { exponent });

    let is_bare = joint.is_none() && !has_exponent && !affixes.is_negative;
    Some(match (has_fraction, joint) {
        _ if affixes.is_percent || affixes.has_currency => Rival::Unit,
        (true, _) if is_bare && point == ',' && !fraction.starts_with('0') => Rival::List,
        (true, _) => Rival::None,
        (_, Some(' ')) => Rival::Label,
        (_, Some('.')) if whole.matches('.').count() > 2 => Rival::Label,
        (_, Some('.')) if whole.len() > 7 => Rival::Dotted,
        // A telephone number.
        (_, None) if affixes.has_plus && whole.len() > 6 => return None,
        (_, None) if affixes.has_plus || affixes.has_brackets => Rival::Label,
        _ => Rival::None,
    })
}

/// The common case of [`read`] with a decimal comma, which needs only that comma swapped.
#[inline]
pub fn swap_comma(cell: &str, plain: &mut String) -> Option<()> {
    let comma = cell.bytes().position(|byte| !byte.is_ascii_digit() && byte != b'-')?;
    let fraction = cell[comma..].strip_prefix(',')?;
    plain.clear();
    plain.extend([&cell[..comma], ".", fraction]);
    Some(())
}

/// What stands round the digits.
#[derive(Default)]
struct Affixes {
    is_negative: bool,
    has_plus: bool,
    has_brackets: bool,
    has_currency: bool,
    is_percent: bool,
}

impl Affixes {
    fn strip<'a>(&mut self, mut text: &'a str) -> Option<&'a str> {
        while !(text.starts_with(is_numeral) && text.ends_with(is_numeral)) {
            let brackets = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
            let currency = text.strip_prefix(CURRENCIES).or(text.strip_suffix(CURRENCIES));
            let minus = text.strip_prefix('-').or(text.strip_suffix('-'));
            let (rest, flag) = [
                (brackets, &mut self.has_brackets),
                (currency.map(str::trim), &mut self.has_currency),
                (text.strip_suffix('%').map(str::trim_end), &mut self.is_percent),
                (minus, &mut self.is_negative),
                (text.strip_prefix('+'), &mut self.has_plus),
            ]
            .into_iter()
            .find_map(|(rest, flag)| Some((rest?, flag)))?;
            if std::mem::replace(flag, true) {
                return None;
            }
            text = rest;
        }
        let signs =
            u8::from(self.is_negative) + u8::from(self.has_plus) + u8::from(self.has_brackets);
        self.is_negative |= self.has_brackets;
        (signs < 2).then_some(text)
    }
}

fn is_numeral(letter: char) -> bool {
    letter.is_ascii_digit() || matches!(letter, '.' | ',')
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// In threes, or as in India in twos before the last three.
fn is_grouped(whole: &str, joint: char) -> bool {
    let mut groups = whole.split(joint);
    let (first, last) = (groups.next().unwrap_or_default(), groups.next_back().unwrap_or_default());
    let all_have = |size| groups.clone().all(|group| group.len() == size);
    whole.split(joint).all(is_digits)
        && first.len() <= 3
        && !first.starts_with('0')
        && last.len() == 3
        && (all_have(3) || joint == ',' && first.len() <= 2 && all_have(2))
}

fn narrow(letter: char) -> char {
    match letter {
        '−' | '–' => '-',
        '，'..='９' => char::from_u32(letter as u32 - 0xfee0).unwrap_or(letter),
        _ => letter,
    }
}

#[cfg(test)]
mod tests {
    use DecimalMark::{Comma, Point};

    use super::*;

    #[test]
    fn numbers_are_respelled_and_near_misses_are_not() {
        for (cell, mark, expected) in [
            ("1,234.50", Point, Some(("1234.50", Rival::None))),
            ("1.234,5", Comma, Some(("1234.5", Rival::None))),
            ("1\u{a0}234", Comma, Some(("1234", Rival::None))),
            ("1'234.5", Point, Some(("1234.5", Rival::None))),
            ("12,34,567", Point, Some(("1234567", Rival::None))),
            (" 19,99- ", Comma, Some(("-19.99", Rival::None))),
            ("(19.99)", Point, Some(("-19.99", Rival::None))),
            ("−1,5E-3", Comma, Some(("-1.5E-3", Rival::None))),
            ("１２．５", Point, Some(("12.5", Rival::None))),
            ("1,2", Comma, Some(("1.2", Rival::List))),
            ("(12)", Point, Some(("-12", Rival::Label))),
            ("612 345 678", Point, Some(("612345678", Rival::Label))),
            ("-$1,200", Point, Some(("-1200", Rival::Unit))),
            ("12,5 %", Comma, Some(("12.5e-2", Rival::Unit))),
            ("1,2", Point, None),
            ("0,123", Point, None),
            ("1234,567", Point, None),
            ("1,234 567", Point, None),
            ("007", Point, None),
            ("+4915112345678", Point, None),
            ("--1", Point, None),
            ("(-1)", Point, None),
            ("1.", Point, None),
            ("1e", Point, None),
            ("-", Point, None),
        ] {
            let mut plain = String::new();
            let found = read(cell, mark, &mut plain).map(|rival| (plain.as_str(), rival));
            assert_eq!(found, expected, "{cell}");
        }
    }
}
