//! Numbers as people write them, kept exact until their column has a type.

use std::fmt;
use std::io::{Cursor, Write};

use crate::options::Mark;

/// The most digits that a number can have: those of Arrow's 128-bit decimal.
pub(super) const MAX_DIGITS: u8 = 38;

/// `digits` times ten to the power of `exponent`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Number {
    negative: bool,
    digits: u128,
    exponent: i32,
    /// Written with a decimal mark.
    pub has_mark: bool,
    has_exponent: bool,
    /// Written with separators between thousands.
    pub is_grouped: bool,
    /// Written like a postcode or a phone number, whose leading zero or plus matters.
    pub is_identifier: bool,
    /// Written like 47E0120, with an exponent but no mark and no sign.
    pub is_code: bool,
}

impl Number {
    pub(super) fn parse(text: &str, mark: Mark) -> Option<Self> {
        let (mark, group) = if mark == Mark::Point { (b'.', b',') } else { (b',', b'.') };
        let (mut rest, negative, is_accounting) = match text.as_bytes() {
            [b'-', rest @ ..] | [0xe2, 0x88, 0x92, rest @ ..] => (rest, true, false),
            [b'(', rest @ .., b')'] | [rest @ .., b'-'] => (rest, true, true),
            [b'+', rest @ ..] | rest => (rest, false, false),
        };
        let starts_with_zero = rest.first() == Some(&b'0');
        let mut digits = 0;
        let mut whole = take_digits(&mut rest, &mut digits)?;
        let mut is_grouped = false;
        if (1..=3).contains(&whole)
            && !starts_with_zero
            && let Some(separator) = group_separator(rest, group)
        {
            while let Some(after) = rest.strip_prefix(separator) {
                rest = after;
                whole += take_digits(&mut rest, &mut digits).filter(|count| *count == 3)?;
            }
            is_grouped = true;
        }
        let has_mark = rest.first() == Some(&mark);
        let mut fraction = 0;
        if has_mark {
            rest = &rest[1..];
            fraction = take_digits(&mut rest, &mut digits).filter(|count| *count > 0)?;
        }
        // Alone, (1) is more likely a footnote and 5- a range.
        if whole + fraction == 0 || (is_accounting && !has_mark && !is_grouped) {
            return None;
        }
        let power: i16 = match rest {
            [] => 0,
            [b'e' | b'E', power @ ..] => str::from_utf8(power).ok()?.parse().ok()?,
            _ => return None,
        };
        let is_phone = text.starts_with('+') && whole > 7 && !has_mark;
        Some(Self {
            negative,
            digits,
            exponent: i32::from(power) - i32::try_from(fraction).ok()?,
            has_mark,
            has_exponent: !rest.is_empty(),
            is_grouped,
            is_identifier: (starts_with_zero && whole > 1) || is_phone,
            is_code: !rest.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        })
    }

    pub(super) fn is_written_as_int(&self) -> bool {
        !self.has_mark && !self.has_exponent
    }

    /// How many digits it has before the decimal mark, and after it.
    pub(super) fn places(&self) -> (i32, i32) {
        let length = match u64::try_from(self.digits) {
            Ok(digits) => digits.checked_ilog10().map_or(0, |log| log + 1),
            Err(_) => self.digits.ilog10() + 1,
        };
        ((length as i32 + self.exponent).max(0), (-self.exponent).max(0))
    }

    /// The number times ten to the power of `scale`, if that is whole and fits a decimal.
    pub(super) fn scaled(&self, scale: i8) -> Option<i128> {
        let shift = self.exponent + i32::from(scale);
        let magnitude = if shift == 0 {
            self.digits
        } else {
            let factor = 10_u128.checked_pow(shift.unsigned_abs())?;
            if shift > 0 {
                self.digits.checked_mul(factor).filter(|digits| *digits < LIMIT)?
            } else {
                self.digits.is_multiple_of(factor).then(|| self.digits / factor)?
            }
        };
        Some(if self.negative { -(magnitude as i128) } else { magnitude as i128 })
    }

    pub(super) fn to_int(self) -> Option<i64> {
        self.scaled(0)?.try_into().ok()
    }

    /// The nearest float, unless the number is beyond the largest.
    pub(super) fn to_float(self) -> Option<f64> {
        let magnitude = if self.digits < 1 << 53 && (-19..=0).contains(&self.exponent) {
            // Both are exact as floats, so the quotient is rounded only once.
            self.digits as u64 as f64 / 10_u64.pow(self.exponent.unsigned_abs()) as f64
        } else {
            print(format_args!("{}e{}", self.digits, self.exponent), |text| text.parse::<f64>().ok())?
        };
        magnitude.is_finite().then_some(if self.negative { -magnitude } else { magnitude })
    }

    /// Whether the nearest float gives every digit back.
    pub(super) fn survives_as_float(&self) -> bool {
        if self.digits < 10_u128.pow(15) && self.exponent.abs() < 290 {
            return true;
        }
        let Some(float) = self.to_float() else { return false };
        let (digits, exponent) = self.normalized();
        let precision = digits.checked_ilog10().unwrap_or(0) as usize;
        let same = |text: &str| Some(Self::parse(text, Mark::Point)?.normalized() == (digits, exponent));
        print(format_args!("{float:e}"), same) == Some(true)
            || print(format_args!("{float:.precision$e}"), same) == Some(true)
    }

    fn normalized(&self) -> (u128, i32) {
        let (mut digits, mut exponent) = (self.digits, self.exponent);
        while digits != 0 && digits.is_multiple_of(10) {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        (digits, if digits == 0 { 0 } else { exponent })
    }
}

const LIMIT: u128 = 10_u128.pow(MAX_DIGITS as u32);

/// NaN and the infinities.
pub(super) fn non_finite(text: &str) -> Option<f64> {
    match text.as_bytes() {
        b"NaN" | b"nan" | b"NAN" | b"-nan" => Some(f64::NAN),
        [b'-' | b'+', b'i' | b'I', ..] | [b'i' | b'I', ..] => text.parse().ok(),
        _ => None,
    }
}

/// A number with a currency or percent sign, as a spreadsheet saves a formatted cell.
pub(super) fn is_amount(text: &str) -> bool {
    let bare = text.replacen(['$', '€', '£', '¥', '₹', '%'], "", 1);
    bare.len() < text.len()
        && [Mark::Point, Mark::Comma].iter().any(|mark| Number::parse(bare.trim(), *mark).is_some())
}

/// Appends the leading digits of `rest` to `digits`, and counts them.
fn take_digits(rest: &mut &[u8], digits: &mut u128) -> Option<usize> {
    let before = rest.len();
    while let [digit @ b'0'..=b'9', after @ ..] = *rest {
        if *digits >= LIMIT / 10 {
            return None;
        }
        *digits = *digits * 10 + u128::from(digit - b'0');
        *rest = after;
    }
    Some(before - rest.len())
}

fn group_separator(rest: &[u8], group: u8) -> Option<&[u8]> {
    match rest {
        [byte, ..] if [group, b' ', b'\''].contains(byte) => Some(&rest[..1]),
        // A no-break space; a thin space, a typographic apostrophe or a narrow no-break space.
        [0xc2, 0xa0, ..] => Some(&rest[..2]),
        [0xe2, 0x80, 0x89 | 0x99 | 0xaf, ..] => Some(&rest[..3]),
        _ => None,
    }
}

/// Formats a number on the stack.
fn print<T>(number: fmt::Arguments<'_>, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut buffer = Cursor::new([0_u8; 64]);
    buffer.write_fmt(number).ok()?;
    read(str::from_utf8(&buffer.get_ref()[..buffer.position() as usize]).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_printed_float_is_read_back_to_the_bit() {
        let mut bits = 1_u64;
        for _ in 0..2000 {
            bits = bits.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let short = (bits >> 24) as f64 / 1000.0;
            for float in [f64::from_bits(bits), short].into_iter().filter(|float| float.is_finite()) {
                for text in [format!("{float:?}"), format!("{float:.18e}")] {
                    let number = Number::parse(&text, Mark::Point).unwrap();
                    assert_eq!(number.to_float(), Some(float), "{text}");
                    assert!(number.survives_as_float(), "{text}");
                }
            }
        }
    }

    #[test]
    fn digits_that_a_float_would_lose_are_noticed() {
        for text in ["9007199254740993", "0.12345678901234567891", "1e400", "1e-400"] {
            assert!(!Number::parse(text, Mark::Point).unwrap().survives_as_float(), "{text}");
        }
    }

    #[test]
    fn near_misses_are_not_numbers() {
        for text in
            ["", "-", ".", "1.", "1,23", "0,123", "1234,567", "1,234 567", "1.2.3", "1e", "(1)", "1-2"]
        {
            assert!(Number::parse(text, Mark::Point).is_none(), "{text}");
        }
    }
}
