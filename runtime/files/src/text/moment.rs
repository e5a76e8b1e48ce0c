//! Dates and timestamps as people write them.

use chrono::NaiveDate;

use crate::options::DateOrder;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    /// Days since 1970 in each `DateOrder`, where that gives a date.
    days: [Option<i32>; 2],
    pub has_short_year: bool,
    pub time: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Time {
    seconds: u32,
    pub nanos: u32,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut scanner = Scanner(text.as_bytes());
        let (first, separator) = (scanner.part()?, scanner.separator()?);
        let (second, next_separator) = (scanner.part()?, scanner.separator()?);
        let third = scanner.part()?;
        let is_numeric = separator == next_separator && separator != b' ';
        use Part::{Long, Month, Short, Tiny};
        let (year, day, month, may_swap) = match (first, second, third) {
            (Long(year), Tiny(month) | Short(month), Tiny(day) | Short(day)) if is_numeric => {
                (Long(year), day, month, false)
            }
            (Long(year), Month(month), Tiny(day) | Short(day)) => (Long(year), day, month, false),
            (Tiny(day) | Short(day), Month(month), year) | (Month(month), Tiny(day) | Short(day), year) => {
                (year, day, month, false)
            }
            // 1.2.24 is a version.
            (Tiny(_), _, Short(_)) | (_, Tiny(_), Short(_)) if separator == b'.' => return None,
            (Tiny(day) | Short(day), Tiny(month) | Short(month), year) if is_numeric => {
                (year, day, month, true)
            }
            _ => return None,
        };
        let (year, has_short_year) = match year {
            Long(year) => (year, false),
            Short(year) => (year + if year < 69 { 2000 } else { 1900 }, true),
            _ => return None,
        };
        let date =
            |month, day| NaiveDate::from_ymd_opt(year as i32, month, day).map(|date| date.to_epoch_days());
        let day_first = date(month, day);
        let days = [day_first, if may_swap { date(day, month) } else { day_first }];
        let time = if scanner.0.is_empty() { None } else { Some(scanner.time()?) };
        (scanner.0.is_empty() && days != [None, None]).then_some(Self { days, has_short_year, time })
    }

    pub(super) fn days(&self, order: DateOrder) -> Option<i32> {
        self.days[order as usize]
    }

    /// Microseconds or nanoseconds since 1970, if that is exact and fits.
    pub(super) fn ticks(&self, order: DateOrder, in_nanos: bool) -> Option<i64> {
        let Time { seconds, nanos, offset } = self.time.unwrap_or_default();
        let seconds =
            i64::from(self.days(order)?) * 86_400 + i64::from(seconds) - i64::from(offset.unwrap_or(0));
        if in_nanos {
            seconds.checked_mul(1_000_000_000)?.checked_add(nanos.into())
        } else {
            nanos.is_multiple_of(1000).then_some(seconds * 1_000_000 + i64::from(nanos / 1000))
        }
    }
}

/// A number of one, two or four digits, or the name of a month.
#[derive(Clone, Copy)]
enum Part {
    Tiny(u32),
    Short(u32),
    Long(u32),
    Month(u32),
}

struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn take(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        self.0 = rest;
        taken
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    /// The value of up to nine digits, and their count.
    fn digits(&mut self) -> Option<(u32, usize)> {
        let digits = self.take(u8::is_ascii_digit);
        let value = || digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
        (1..=9).contains(&digits.len()).then(|| (value(), digits.len()))
    }

    fn sixtieths(&mut self) -> Option<u32> {
        self.digits().filter(|(value, count)| *count == 2 && *value < 60).map(|(value, _)| value)
    }

    fn part(&mut self) -> Option<Part> {
        if self.0.first()?.is_ascii_digit() {
            return match self.digits()? {
                (value, 1) => Some(Part::Tiny(value)),
                (value, 2) => Some(Part::Short(value)),
                (value, 4) => Some(Part::Long(value)),
                _ => None,
            };
        }
        let word = self.take(u8::is_ascii_alphabetic);
        let starts =
            |month: &&str| month.as_bytes().get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word));
        let index = MONTHS.iter().position(starts).filter(|_| word.len() >= 3)?;
        Some(Part::Month(index as u32 + 1))
    }

    fn separator(&mut self) -> Option<u8> {
        match self.take(|byte| matches!(byte, b'-' | b'/' | b'.' | b',' | b' ')) {
            [b','] => None,
            [separator] | [separator @ (b'.' | b','), b' '] => Some(*separator),
            _ => None,
        }
    }

    fn time(&mut self) -> Option<Time> {
        (self.eat("T") || self.eat(" ") || self.eat(", ")).then_some(())?;
        let (mut hour, _) = self.digits().filter(|(hour, count)| *hour < 24 && *count <= 2)?;
        self.eat(":").then_some(())?;
        let mut seconds = self.sixtieths()? * 60;
        let mut nanos = 0;
        if self.eat(":") {
            seconds += self.sixtieths()?;
            if self.eat(".") || self.eat(",") {
                let (fraction, count) = self.digits()?;
                nanos = fraction * 10_u32.pow(9 - count as u32);
            }
        }
        let _ = self.eat(" ") || self.eat("\u{202f}");
        let is_pm = self.eat("PM");
        if is_pm || self.eat("AM") {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + if is_pm { 12 } else { 0 })?;
            self.eat(" ");
        }
        let offset = if self.0.is_empty() { None } else { Some(self.offset()?) };
        Some(Time { seconds: hour * 3600 + seconds, nanos, offset })
    }

    fn offset(&mut self) -> Option<i32> {
        if self.eat("Z") || self.eat("UTC") || self.eat("GMT") {
            return Some(0);
        }
        let sign = if self.eat("-") { -1 } else { self.eat("+").then_some(1)? };
        let (hours, minutes) = match self.digits()? {
            (hours, 2) => (hours, if self.eat(":") { self.sixtieths()? } else { 0 }),
            (both, 4) => (both / 100, both % 100),
            _ => return None,
        };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn micros(text: &str) -> Option<i64> {
        Moment::parse(text)?.ticks(DateOrder::Dmy, false)
    }

    #[test]
    fn spellings_of_one_moment_agree() {
        for text in [
            "2024-01-31T00:30:00Z",
            "2024/1/31 0:30",
            "31.01.2024 00:30:00,000",
            "31-Jan-24 12:30 am",
            "January 30, 2024, 7:00:00 PM -05:30",
            "31 Jan 2024 01:30+0100",
        ] {
            assert_eq!(micros(text), Some(1_706_661_000_000_000), "{text}");
        }
    }

    #[test]
    fn near_misses_are_not_dates() {
        for text in ["2023-02-29", "2024-01-31x", "1.2.24", "2024-01/31", "1 2 2024", "2024-01-31 13:00 PM"] {
            assert_eq!(micros(text), None, "{text}");
        }
    }
}
