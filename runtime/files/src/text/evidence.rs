//! What the values of a column show about its type, and the type that follows.

use std::fmt;

use anyhow::{Result, bail};

use super::column::{Reading, boolean, is_missing};
use super::moment::Moment;
use super::number::{MAX_DIGITS, Number, is_amount, non_finite};
use super::quote;
use super::record::trim;
use crate::options::{DateOrder, InputOptions, Mark, Type};

/// A column with this many words in it is plainly text.
const ENOUGH_WORDS: u64 = 1000;

/// A line's number, and the words that name its file if there are several.
pub(super) type Line<'a> = (u64, &'a str);

/// The first value that had some property.
#[derive(Default)]
struct Witness(Option<(u64, String)>);

impl Witness {
    fn note(&mut self, applies: bool, value: &str, line: Line<'_>) {
        if applies && self.0.is_none() {
            self.0 = Some((line.0, format!("{} has {}", line.1, quote(value))));
        }
    }

    fn exists(&self) -> bool {
        self.0.is_some()
    }
}

impl fmt::Display for Witness {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(line, rest)| write!(formatter, "line {line}{rest}"))
    }
}

/// The numbers of a column, under one decimal mark.
#[derive(Default)]
struct Numbers {
    misfit: Witness,
    too_long_for_float: Witness,
    has_mark: bool,
    has_fraction: bool,
    exceeds_int: bool,
    whole_places: i32,
    scale: i32,
}

impl Numbers {
    fn see(&mut self, number: Option<Number>, value: &str, line: Line<'_>) {
        let Some(number) = number else { return self.misfit.note(true, value, line) };
        let (whole_places, scale) = number.places();
        self.whole_places = self.whole_places.max(whole_places);
        self.scale = self.scale.max(scale);
        self.has_mark |= number.has_mark;
        self.has_fraction |= !number.is_written_as_int();
        self.exceeds_int |= whole_places > 18 && number.to_int().is_none();
        if !self.too_long_for_float.exists() {
            self.too_long_for_float.note(!number.survives_as_float(), value, line);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Moment,
    Bool,
    Word,
}

#[derive(Default)]
pub(super) struct Evidence {
    wanted: Option<Type>,
    /// Whether any value but a plain integer makes it text.
    keeps_spelling: bool,
    /// By `Kind`.
    counts: [u64; 4],
    firsts: [Witness; 4],
    has_missing: bool,
    has_identifier: bool,
    code: Witness,
    /// How many of the words are JSON strings such as "NaN", which among numbers are floats.
    quoted_floats: u64,
    /// The first word, if it is a number with a unit.
    amount: Witness,
    /// By `Mark`.
    numbers: [Numbers; 2],
    either_mark: Witness,
    either_mark_has_comma: bool,
    has_non_finite: bool,
    /// By `DateOrder`.
    misfit_dates: [Witness; 2],
    either_order: Witness,
    short_year: Witness,
    zoned: Witness,
    unzoned: Witness,
    has_time: bool,
    has_nanos: bool,
    beyond_nanos: Witness,
}

impl Evidence {
    pub(super) fn new(name: &str, options: &InputOptions) -> Self {
        let keeps_spelling = options.spelled.iter().any(|spelled| spelled == name);
        Self { wanted: options.type_of(name), keeps_spelling, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counts == [0; 4] && !self.has_missing
    }

    /// Takes in a value that may be anything.
    pub(super) fn see_cell(&mut self, value: &str, line: Line<'_>) {
        if self.counts[Kind::Word as usize] >= ENOUGH_WORDS + self.quoted_floats {
            return;
        }
        let value = trim(value);
        self.has_identifier |=
            self.keeps_spelling && !value.parse::<i64>().is_ok_and(|n| n.to_string() == value);
        let kind = if self.see_number(value, line) {
            Kind::Number
        } else if self.see_moment(value, line) {
            Kind::Moment
        } else if boolean(value).is_some() {
            Kind::Bool
        } else if is_missing(value) {
            self.has_missing = true;
            return;
        } else {
            self.amount.note(self.counts[Kind::Word as usize] == 0 && is_amount(value), value, line);
            Kind::Word
        };
        self.count(kind, value, line);
    }

    /// Takes in a JSON string, which is text or a date unless `--type` says otherwise.
    pub(super) fn see_string(&mut self, value: &str, line: Line<'_>) {
        self.has_identifier |= self.keeps_spelling;
        if self.wanted.is_some() {
            self.see_cell(value, line);
        } else if self.counts[Kind::Word as usize] < ENOUGH_WORDS + self.quoted_floats {
            self.quoted_floats += u64::from(non_finite(value).is_some());
            let kind = if self.see_moment(value, line) { Kind::Moment } else { Kind::Word };
            self.count(kind, value, line);
        }
    }

    fn count(&mut self, kind: Kind, value: &str, line: Line<'_>) {
        self.counts[kind as usize] += 1;
        self.firsts[kind as usize].note(true, value, line);
    }

    fn see_number(&mut self, value: &str, line: Line<'_>) -> bool {
        let point = Number::parse(value, Mark::Point);
        let comma = match point {
            Some(number) if !number.has_mark && !number.is_grouped => point,
            // Once ruled out, the other mark is not worth a second parse.
            Some(_) if self.numbers[Mark::Comma as usize].misfit.exists() => None,
            _ => Number::parse(value, Mark::Comma),
        };
        let Some(number) = point.or(comma) else {
            let is_float = non_finite(value).is_some();
            self.has_non_finite |= is_float;
            return is_float;
        };
        self.has_identifier |= number.is_identifier;
        self.code.note(number.is_code, value, line);
        if let (Some(point), Some(comma)) = (point, comma)
            && point.has_mark != comma.has_mark
        {
            self.either_mark.note(true, value, line);
            self.either_mark_has_comma |= comma.has_mark;
        }
        self.numbers[Mark::Point as usize].see(point, value, line);
        self.numbers[Mark::Comma as usize].see(comma, value, line);
        true
    }

    fn see_moment(&mut self, value: &str, line: Line<'_>) -> bool {
        let Some(moment) = Moment::parse(value) else { return false };
        let days = [DateOrder::Dmy, DateOrder::Mdy].map(|order| moment.days(order));
        for (misfit, days) in self.misfit_dates.iter_mut().zip(days) {
            misfit.note(days.is_none(), value, line);
        }
        self.either_order.note(days[0] != days[1], value, line);
        self.short_year.note(moment.has_short_year, value, line);
        let time = moment.time.unwrap_or_default();
        self.zoned.note(time.offset.is_some(), value, line);
        self.unzoned.note(time.offset.is_none(), value, line);
        self.has_time |= moment.time.is_some();
        self.has_nanos |= !time.nanos.is_multiple_of(1000);
        let fits_nanos = moment.ticks(DateOrder::Dmy, true).or(moment.ticks(DateOrder::Mdy, true)).is_some();
        self.beyond_nanos.note(!fits_nanos, value, line);
        true
    }

    fn is_all(&self, kind: Kind) -> bool {
        self.counts[kind as usize] > 0 && self.counts[kind as usize] == self.counts.iter().sum::<u64>()
    }

    /// The decimal mark that this column has, where the other cannot read it.
    fn proven_mark(&self) -> Option<Mark> {
        let fits = self.numbers.each_ref().map(|numbers| !numbers.misfit.exists());
        only(fits, [Mark::Point, Mark::Comma]).filter(|mark| self.numbers[*mark as usize].has_mark)
    }

    fn proven_order(&self) -> Option<DateOrder> {
        only(self.misfit_dates.each_ref().map(|misfit| !misfit.exists()), [DateOrder::Dmy, DateOrder::Mdy])
    }

    /// How to read the column. Fails where its values have two meanings, and adds a note where they nearly
    /// have a type.
    pub(super) fn decide(&self, name: &str, file: &Conventions, notes: &mut Vec<String>) -> Result<Reading> {
        let is_numbers =
            matches!(self.counts, [numbers, 0, 0, words] if numbers > 0 && words == self.quoted_floats);
        let verdict = match self.wanted {
            Some(Type::Text) => Verdict::Read(Reading::Text),
            Some(Type::Bool) => Verdict::Read(Reading::Bool),
            Some(Type::Int | Type::Float | Type::Decimal) => self.as_numbers(file),
            Some(Type::Date | Type::Timestamp) => self.as_moments(file),
            None if self.has_identifier => Verdict::Read(Reading::Text),
            None if is_numbers => self.as_numbers(file),
            None if self.is_all(Kind::Moment) => self.as_moments(file),
            None if self.is_all(Kind::Bool) => Verdict::Read(Reading::Bool),
            None if self.amount.exists() => {
                Verdict::Text(format!("{}, a number with a unit; save it without the unit", self.amount))
            }
            None => self.as_mixture(),
        };
        let column = quote(name);
        if matches!(verdict, Verdict::Read(Reading::Float(_) | Reading::Decimal(..)))
            && self.wanted.is_none()
            && self.code.exists()
            && !file.delimiters.is_empty()
        {
            notes.push(format!(
                "column {column} is read as numbers, but {}; if that is a code, pass --type NAME=text",
                self.code
            ));
        }
        match verdict {
            Verdict::Read(reading) => Ok(reading),
            Verdict::Text(cause) if self.wanted.is_none() => {
                notes.push(format!("column {column} is read as text: {cause}"));
                Ok(Reading::Text)
            }
            Verdict::Text(cause) => bail!("column {column} does not fit its --type: {cause}"),
            Verdict::Ambiguous(cause) => bail!("column {column} is ambiguous: {cause}"),
        }
    }

    fn as_mixture(&self) -> Verdict {
        let (kinds, words) = (["numbers", "dates", "booleans"], self.counts[Kind::Word as usize]);
        let most = (0..kinds.len()).max_by_key(|kind| self.counts[*kind]).unwrap_or(0);
        let others = self.firsts.iter().enumerate().filter(|(kind, first)| *kind != most && first.exists());
        match others.min_by_key(|(_, first)| &first.0) {
            Some((_, odd)) if self.counts[most] >= words && words < ENOUGH_WORDS => Verdict::Text(format!(
                "{odd} among {}; if that stands for a missing value, name it with --null",
                kinds[most]
            )),
            _ => Verdict::Read(Reading::Text),
        }
    }

    fn as_numbers(&self, file: &Conventions) -> Verdict {
        let [point, comma] = &self.numbers;
        let mark = match (file.given_mark, point.misfit.exists(), comma.misfit.exists()) {
            (Some(mark), ..) => mark,
            (None, true, true) => {
                return Verdict::Text(format!("{} but {}", point.misfit, comma.misfit));
            }
            // 1,2 may be a list in a file of commas, and 192.168.100.200 is an address anywhere.
            (None, true, false)
                if file.delimiters.contains(&b',') || !(comma.has_mark || file.mark == Some(Mark::Comma)) =>
            {
                return Verdict::Text(format!("{}; if that is a number, pass --decimal comma", point.misfit));
            }
            (None, true, false) => Mark::Comma,
            (None, false, false) if self.either_mark.exists() => match file.mark {
                Some(mark) => mark,
                None if !file.delimiters.contains(&b';') && !self.either_mark_has_comma => Mark::Point,
                None => {
                    let value = &self.either_mark;
                    return Verdict::Ambiguous(format!(
                        "{value}, with a decimal mark or a thousands separator; pass --decimal point or \
                         --decimal comma"
                    ));
                }
            },
            (None, false, _) => Mark::Point,
        };
        let numbers = &self.numbers[mark as usize];
        if numbers.misfit.exists() {
            return Verdict::Text(format!("{}, which is no number with this --decimal", numbers.misfit));
        }
        let is_finite = !self.has_non_finite && self.quoted_floats == 0;
        let is_whole = !numbers.has_fraction && is_finite;
        let fits_decimal = numbers.whole_places + numbers.scale <= MAX_DIGITS.into() && is_finite;
        Verdict::Read(match self.wanted {
            Some(Type::Int) => Reading::Int(mark),
            Some(Type::Float) => Reading::Float(mark),
            Some(_) => Reading::Decimal(mark, numbers.scale.min(MAX_DIGITS.into()) as i8),
            None if is_whole && !numbers.exceeds_int => Reading::Int(mark),
            None if !is_whole && !numbers.too_long_for_float.exists() => Reading::Float(mark),
            None if fits_decimal => Reading::Decimal(mark, numbers.scale as i8),
            None => {
                let value = &numbers.too_long_for_float;
                return Verdict::Text(format!(
                    "{value}, which a float would round; --type NAME=float allows that"
                ));
            }
        })
    }

    fn as_moments(&self, file: &Conventions) -> Verdict {
        let [day_first, month_first] = &self.misfit_dates;
        if self.short_year.exists() && file.given_order.is_none() {
            let value = &self.short_year;
            return Verdict::Text(format!("{value}; if that ends in a year, pass --date-order dmy or mdy"));
        } else if day_first.exists() && month_first.exists() {
            return Verdict::Text(format!("{day_first} but {month_first}"));
        } else if self.zoned.exists() && self.unzoned.exists() {
            return Verdict::Text(format!("{}, with a time zone, but {}", self.zoned, self.unzoned));
        } else if self.has_nanos && self.beyond_nanos.exists() {
            return Verdict::Text(format!("{}, which is out of range in nanoseconds", self.beyond_nanos));
        }
        let order = match file.given_order.or(self.proven_order()).or(file.order) {
            Some(order) => order,
            None if self.either_order.exists() => {
                let value = &self.either_order;
                return Verdict::Ambiguous(format!(
                    "{value}, with the day or the month first; pass --date-order dmy or --date-order mdy"
                ));
            }
            None => DateOrder::Dmy,
        };
        let misfit = &self.misfit_dates[order as usize];
        if misfit.exists() {
            Verdict::Text(format!("{misfit}, which is no date in this --date-order"))
        } else if self.wanted.map_or(self.has_time, |wanted| wanted == Type::Timestamp) {
            Verdict::Read(Reading::Timestamp { order, in_nanos: self.has_nanos, in_utc: self.zoned.exists() })
        } else {
            Verdict::Read(Reading::Date(order))
        }
    }
}

enum Verdict {
    Read(Reading),
    /// No other type holds every value, for this reason.
    Text(String),
    Ambiguous(String),
}

/// What the flags say and what the columns of the files agree on, which settles a column that is in doubt.
pub(super) struct Conventions {
    delimiters: Vec<u8>,
    given_mark: Option<Mark>,
    mark: Option<Mark>,
    given_order: Option<DateOrder>,
    order: Option<DateOrder>,
}

impl Conventions {
    /// JSON has no delimiter, and its numbers have a point whatever the flags say.
    pub(super) fn new<'a>(
        columns: impl Iterator<Item = &'a Evidence>,
        delimiters: Vec<u8>,
        options: &InputOptions,
    ) -> Self {
        let (mut marks, mut orders) = ([false; 2], [false; 2]);
        for column in columns.filter(|column| column.wanted != Some(Type::Text)) {
            if let Some(mark) = column.proven_mark().filter(|_| column.is_all(Kind::Number)) {
                marks[mark as usize] = true;
            }
            if let Some(order) = column.proven_order().filter(|_| column.is_all(Kind::Moment)) {
                orders[order as usize] |= !column.short_year.exists();
            }
        }
        marks[Mark::Comma as usize] &= !delimiters.contains(&b',');
        Self {
            given_mark: if delimiters.is_empty() { Some(Mark::Point) } else { options.decimal },
            delimiters,
            mark: only(marks, [Mark::Point, Mark::Comma]),
            given_order: options.date_order,
            order: only(orders, [DateOrder::Dmy, DateOrder::Mdy]),
        }
    }
}

/// The choice that holds, if the other does not.
fn only<T>(holds: [bool; 2], [first, second]: [T; 2]) -> Option<T> {
    match holds {
        [true, false] => Some(first),
        [false, true] => Some(second),
        _ => None,
    }
}
