//! ISO dates and timestamps in text.

use chrono::NaiveDate;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// Unix seconds of the years 1 to 9999, which every reader can show.
pub const SECONDS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Timestamp {
    pub micros: i64,
    /// The text had non-zero digits finer than a microsecond.
    pub is_cut: bool,
}

/// Days since 1970 of `YYYY-MM-DD`.
#[inline]
pub fn parse_date(text: &[u8]) -> Option<i32> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    let year = pair(y1, y2)? * 100 + pair(y3, y4)?;
    let date = NaiveDate::from_ymd_opt(year as i32, pair(m1, m2)?, pair(d1, d2)?)?;
    (year > 0).then(|| date.to_epoch_days())
}

/// A date, `T` or a space, at least `hh:mm`, and an offset unless it is UTC.
#[inline]
pub fn parse_timestamp(text: &[u8]) -> Option<Timestamp> {
    let (date, time) = text.split_at_checked(10)?;
    let &[b'T' | b't' | b' ', h1, h2, b':', m1, m2, ref rest @ ..] = time else { return None };
    let mut seconds = clock(pair(h1, h2)?, pair(m1, m2)?)?;
    let (mut rest, mut fraction, mut is_cut) = (rest, 0, false);
    if let &[b':', s1, s2, ref tail @ ..] = rest {
        seconds += i64::from(pair(s1, s2).filter(|&second| second < 60)?);
        rest = tail;
        if let [b'.' | b',', tail @ ..] = rest {
            let count = tail.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (digits, tail) = tail.split_at(Some(count).filter(|&count| count > 0)?);
            let digit = |at| digits.get(at).map_or(0, |digit: &u8| i64::from(digit - b'0'));
            fraction = (0..6).fold(0, |micros, at| micros * 10 + digit(at));
            is_cut = digits.iter().skip(6).any(|&digit| digit != b'0');
            rest = tail;
        }
    }
    seconds += i64::from(parse_date(date)?) * 86_400 - offset(rest)?;
    let micros = seconds * MICROS_PER_SECOND + fraction;
    SECONDS.contains(&seconds).then_some(Timestamp { micros, is_cut })
}

#[inline]
fn offset(text: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match *text {
        [] | [b'Z' | b'z'] => return Some(0),
        [sign, h1, h2] => (sign, pair(h1, h2)?, 0),
        [sign, h1, h2, m1, m2] | [sign, h1, h2, b':', m1, m2] => {
            (sign, pair(h1, h2)?, pair(m1, m2)?)
        }
        _ => return None,
    };
    match sign {
        b'+' => clock(hours, minutes),
        b'-' => clock(hours, minutes).map(|seconds| -seconds),
        _ => None,
    }
}

#[inline]
fn clock(hours: u32, minutes: u32) -> Option<i64> {
    (hours < 24 && minutes < 60).then(|| i64::from(hours * 3600 + minutes * 60))
}

#[inline]
fn pair(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens * 10 + ones))
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, FixedOffset};

    use super::*;

    #[test]
    fn timestamps_agree_with_chrono() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let micros = random.i64(-60_000_000_000_000_000..250_000_000_000_000_000);
            let zone = FixedOffset::east_opt(random.i32(-800..800) * 60).unwrap();
            let text = DateTime::from_timestamp_micros(micros).unwrap().with_timezone(&zone);
            let parsed = parse_timestamp(text.to_rfc3339().as_bytes());
            assert_eq!(parsed, Some(Timestamp { micros, is_cut: false }), "{text}");
        }
    }

    #[test]
    fn near_misses_are_not_timestamps() {
        for text in
            ["2025-02-29T08:15", "2025-03-09T24:00", "2025-03-09T08:15:00.", "2025-03-09 08:15 am"]
        {
            assert_eq!(parse_timestamp(text.as_bytes()), None, "{text}");
        }
    }
}
