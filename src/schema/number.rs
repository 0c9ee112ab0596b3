//! Numbers in text. Only JSON's spelling counts, so `007` and `0x1F` are not numbers.

/// Up to here a double holds every integer.
const EXACT_IN_DOUBLE: u64 = 1 << 53;

/// With its point, a longer number may be past that.
const EXACT_LENGTH: usize = 16;

const POWERS_OF_TEN: [u128; 39] = {
    let (mut powers, mut at) = ([1; _], 1);
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Int(i64),
    Double(f64),
}

#[inline]
pub fn is_exact_in_double(int: i64) -> bool {
    int.unsigned_abs() <= EXACT_IN_DOUBLE
}

/// Reads a JSON number, or with `bare_point` also one like `.5`.
/// An integer past 64 bits and a number past the range of a double give `None`.
#[inline(always)]
pub fn parse(text: &str, bare_point: bool) -> Option<Number> {
    let (number, length) = parse_start(text.as_bytes(), bare_point)?;
    (length == text.len()).then_some(number)
}

/// Reads the number at the start of `bytes`, and says how long it is.
#[inline(always)]
pub fn parse_start(bytes: &[u8], bare_point: bool) -> Option<(Number, usize)> {
    parse_start_with(b'.', bytes, bare_point)
}

/// With another `mark` than the point, a long number is read only up to that mark.
#[inline(always)]
pub fn parse_start_with(mark: u8, bytes: &[u8], bare_point: bool) -> Option<(Number, usize)> {
    let negative = *bytes.first()? == b'-';
    let start = usize::from(negative);
    let mut magnitude = 0;
    let point = read_digits(bytes, start, &mut magnitude);
    let whole_digits = point - start;
    if whole_digits > 1 && bytes[start] == b'0' {
        return None;
    }
    let mut end = point;
    if bytes.get(point) == Some(&mark) && (whole_digits > 0 || bare_point) {
        end = read_digits(bytes, point + 1, &mut magnitude);
        if end == point + 1 {
            return None;
        }
    } else if whole_digits == 0 {
        return None;
    }
    let has_exponent = matches!(bytes.get(end), Some(b'e' | b'E'));
    if end == point && !has_exponent {
        let int = if negative { -i128::from(magnitude) } else { i128::from(magnitude) };
        return Some((Number::Int(i64::try_from(int).ok().filter(|_| whole_digits < 20)?), end));
    }
    if has_exponent || end - start > EXACT_LENGTH {
        return parse_long_double(bytes);
    }
    // Both operands are exact, so the quotient is correctly rounded.
    let double = magnitude as i64 as f64 / POWERS_OF_TEN[end - point - 1] as i64 as f64;
    Some((Number::Double(if negative { -double } else { double }), end))
}

#[inline(always)]
fn read_digits(bytes: &[u8], mut at: usize, magnitude: &mut u64) -> usize {
    // Eight at a time, since a loop that ends after an unknown count costs a wrong branch.
    if let Some(eight) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        const EACH: u64 = 0x0101_0101_0101_0101;
        let digits = u64::from_le_bytes(*eight) ^ (0x30 * EACH);
        let others = (digits.wrapping_add(0x76 * EACH) | digits) & (0x80 * EACH);
        let count = others.trailing_zeros() / 8;
        let digits = digits.unbounded_shl(64 - 8 * count);
        let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        let value = fours.wrapping_mul(10_000 << 32 | 1) >> 32;
        let power = POWERS_OF_TEN[count as usize] as u64;
        *magnitude = magnitude.wrapping_mul(power).wrapping_add(value);
        at += count as usize;
        if count < 8 {
            return at;
        }
    }
    while let Some(digit @ 0..10) = bytes.get(at).map(|byte| byte.wrapping_sub(b'0')) {
        *magnitude = magnitude.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    at
}

fn parse_long_double(bytes: &[u8]) -> Option<(Number, usize)> {
    let (double, length) = fast_float2::parse_partial::<f64, _>(bytes).ok()?;
    let mut mantissa = bytes[..length].iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let underflowed = double == 0.0 && mantissa.any(|byte| matches!(byte, b'1'..=b'9'));
    (double.is_finite() && !underflowed).then_some((Number::Double(double), length))
}

/// The unscaled value of a number whose digits fit a decimal type without rounding.
pub fn parse_decimal(text: &str, precision: u8, scale: u8, bare_point: bool) -> Option<i128> {
    let (bytes, mut short) = (text.as_bytes(), 0);
    let start = usize::from(text.starts_with('-'));
    let point = read_digits(bytes, start, &mut short);
    let has_point = bytes.get(point) == Some(&b'.');
    let end = if has_point { read_digits(bytes, point + 1, &mut short) } else { point };
    let (whole, fraction) = (&bytes[start..point], &bytes[point + usize::from(has_point)..end]);
    let exponent: i16 = match bytes[end..] {
        [] => 0,
        [b'e' | b'E', ..] => text[end + 1..].parse().ok()?,
        _ => return None,
    };
    let well_formed = match whole {
        [] => bare_point && has_point,
        [b'0', _, ..] => false,
        _ => true,
    };
    if !well_formed || has_point && fraction.is_empty() {
        return None;
    }
    let (digits, places) = if end - start < 20 {
        (u128::from(short), fraction.len())
    } else {
        let places = fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
        let add = |sum: u128, digit: &u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
        (whole.iter().chain(&fraction[..places]).try_fold(0, add)?, places)
    };
    let shift = i64::from(scale) + i64::from(exponent) - places as i64;
    let factor = *POWERS_OF_TEN.get(shift.unsigned_abs() as usize)?;
    let unscaled = match shift {
        0.. => digits.checked_mul(factor)?,
        _ => digits.is_multiple_of(factor).then_some(digits / factor)?,
    };
    let sign = if start == 1 { -1 } else { 1 };
    (unscaled < *POWERS_OF_TEN.get(usize::from(precision))?).then(|| sign * unscaled as i128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_agree_with_the_json_grammar_and_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = b"00112345678999..--e+";
        for _ in 0..200_000 {
            let text: String =
                (0..random.usize(1..22)).map(|_| alphabet[random.usize(..20)] as char).collect();
            let is_json = serde_json::from_str::<&serde_json::value::RawValue>(&text).is_ok();
            let is_zero = !text.split('e').next().unwrap().contains(|c| ('1'..='9').contains(&c));
            let expected = match (is_json, text.contains(['.', 'e'])) {
                (false, _) => None,
                (true, false) => text.parse().ok().map(Number::Int),
                (true, true) => Some(text.parse::<f64>().unwrap())
                    .filter(|double| double.is_finite() && (*double != 0.0 || is_zero))
                    .map(Number::Double),
            };
            assert_eq!(parse(&text, false), expected, "{text}");
        }
    }

    #[test]
    fn decimals_agree_with_arrow() {
        use arrow::datatypes::{Decimal128Type, DecimalType};
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let (limit, scale) = (10i128.pow(random.u32(1..=38)), random.u8(..=38));
            let unscaled = random.i128(1 - limit..limit);
            let text = Decimal128Type::format_decimal(unscaled, 39, scale as i8);
            assert_eq!(parse_decimal(&text, 38, scale, false), Some(unscaled), "{text}");
        }
    }

    #[test]
    fn decimals_are_exact_or_nothing() {
        for (text, unscaled) in [
            ("12.5", Some(1250)),
            ("-0.070", Some(-7)),
            ("1200e-4", Some(12)),
            ("1e2", Some(10000)),
            ("1e3", None),
            ("1.005", None),
            ("01", None),
            (".5", None),
            ("1.", None),
            ("-", None),
            ("1.5é", None),
            ("1e", None),
            ("1.50000000000000000000000000000000000000000000", Some(150)),
            ("18446744073709551616", None),
        ] {
            assert_eq!(parse_decimal(text, 5, 2, false), unscaled, "{text}");
        }
    }
}
