//! Finds the delimiter and the header of a table from its first rows.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::column::is_missing;
use super::file::{Text, TextFile};
use super::moment::Moment;
use super::number::Number;
use super::quote;
use super::record::{Dialect, Record};
use crate::options::{Format, InputOptions, Mark};

const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 1 << 20;

pub(super) struct Layout {
    pub dialect: Dialect,
    /// One for each cell of a row; empty where the header gives no name.
    pub names: Vec<String>,
    /// The line of the header, or else of the first row.
    pub line: u64,
    has_header: bool,
}

impl Layout {
    pub(super) fn find(file: &TextFile, options: &InputOptions, notes: &mut Vec<String>) -> Result<Self> {
        let declared = declared_delimiter(file.pass()?.rest());
        let skip = options.skip_rows.unwrap_or(0).max(declared.is_some().into());
        let usual = if file.format == Format::Tsv { b'\t' } else { b',' };
        let candidates = match options.delimiter.or(declared) {
            Some(delimiter) => vec![delimiter],
            None if options.input_format == Some(Format::Tsv) => vec![usual],
            // The last of equals wins: commas turn up inside cells more often than the others do.
            None => b",|;\t".to_vec(),
        };
        let sample = |delimiter| Sample::read(file, skip, Dialect { delimiter, quotes: options.quotes });
        let samples = candidates.into_iter().map(sample).collect::<Result<Vec<_>>>()?;
        let could_be_one_column =
            samples.iter().any(|it| it.dialect.delimiter == usual && it.is_one_column());
        let best = samples.into_iter().max_by_key(|it| it.score(usual)).context("it has no delimiter")?;

        let guesses = options.skip_rows.is_none() && !options.no_header;
        let titles = if guesses { best.titles() } else { 0 };
        let Some(header) = best.rows.get(titles) else {
            return Err(best.failure.unwrap_or_else(|| anyhow::anyhow!("it has no rows")));
        };
        let line = header.line;
        let follows_title = titles > 0 && best.rows[titles - 1].line + 1 == line && best.rows[0].width() == 1;
        ensure!(
            !(follows_title && could_be_one_column)
                || best.rows[titles..].iter().any(|row| row.cells().any(is_value)),
            "line {} could be a title, or the header of one column: pass --skip-rows {} or --delimiter {}",
            best.rows[0].line,
            line - 1,
            if usual == b',' { "," } else { "tab" }
        );
        if let [upper, lower, data, ..] = &best.rows[titles..]
            && guesses
            && upper.cells().take(best.filled).any(str::is_empty)
            && lower
                .cells()
                .take(best.filled)
                .all(|cell| !cell.is_empty() && !is_value(cell) && !is_missing(cell))
            && data.cells().any(is_value)
        {
            bail!(
                "the header could be line {line} or line {}: pass --skip-rows {} or --skip-rows {}",
                lower.line,
                line - 1,
                lower.line - 1
            );
        }
        match header.cells().find(|cell| is_value(cell)).filter(|_| guesses) {
            Some(value) if titles > 0 => bail!(
                "line {} looks like a title, but line {line} has {} where a column name belongs: say how many \
                 lines come before the header with --skip-rows, or what separates cells with --delimiter",
                best.rows[0].line,
                quote(value)
            ),
            Some(value) => notes.push(format!(
                "line {line} is read as the header, though it has {}; pass --no-header if it is data",
                quote(value)
            )),
            None if titles > 0 => notes.push(format!(
                "line {line} is read as the header, and what is above it as a title; --skip-rows changes that"
            )),
            None => {}
        }

        let name = |cell: &str| if options.no_header { String::new() } else { cell.trim().to_owned() };
        let mut names: Vec<_> = header.cells().map(name).collect();
        // Some programs end the header with a delimiter but not the rows, or the reverse.
        if !options.no_header && header.filled() <= best.width && best.filled <= header.width() {
            names.resize(best.width, String::new());
        }
        Ok(Self { dialect: best.dialect, names, line, has_header: !options.no_header })
    }

    /// A pass that starts at the first row of data.
    pub(super) fn rows(&self, file: &TextFile) -> Result<Text> {
        let mut text = file.pass()?;
        text.skip_lines(self.line - 1)?;
        if self.has_header {
            Record::default().read(&mut text, self.dialect, false)?;
        }
        Ok(text)
    }

    /// A name of its own for every column.
    pub(super) fn unique_names(&self) -> Vec<String> {
        let written: HashSet<_> = self.names.iter().collect();
        let mut given = HashSet::new();
        let unique = |(name, number): (&String, usize)| {
            let mut unique = if name.is_empty() { format!("column{number}") } else { name.clone() };
            while (unique != *name && written.contains(&unique)) || !given.insert(unique.clone()) {
                unique = format!("{unique}_{number}");
            }
            unique
        };
        self.names.iter().zip(1..).map(unique).collect()
    }
}

/// Excel's first line, `sep=;`.
fn declared_delimiter(text: &str) -> Option<u8> {
    match text.split(['\r', '\n']).next()?.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, padding @ ..] => {
            (delimiter.is_ascii() && padding.iter().all(|byte| byte == delimiter)).then_some(*delimiter)
        }
        _ => None,
    }
}

pub(super) fn is_value(cell: &str) -> bool {
    [Mark::Point, Mark::Comma].into_iter().any(|mark| Number::parse(cell, mark).is_some())
        || Moment::parse(cell).is_some()
}

/// The first rows, as one delimiter splits them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Record>,
    /// What cut the sample short.
    failure: Option<anyhow::Error>,
    /// The commonest width, how many rows have it, and how far the fullest of them is filled.
    width: usize,
    agreeing: usize,
    filled: usize,
}

impl Sample {
    fn read(file: &TextFile, skip: u64, dialect: Dialect) -> Result<Self> {
        let mut text = file.pass()?;
        text.skip_lines(skip)?;
        let (mut rows, mut bytes, mut failure) = (Vec::new(), 0, None);
        let mut record = Record::default();
        while rows.len() < SAMPLE_ROWS && bytes < SAMPLE_BYTES && failure.is_none() {
            match record.read(&mut text, dialect, false) {
                Ok(true) => rows.extend((!record.is_blank()).then(|| record.clone())),
                Ok(false) => break,
                Err(error) => failure = Some(error),
            }
            bytes += record.bytes();
        }
        let of_width = |width: usize| rows.iter().filter(move |row| row.width() == width);
        let counts = rows.iter().map(|row| (of_width(row.width()).count(), row.width()));
        let (agreeing, width) = counts.max().unwrap_or((0, 0));
        let filled = of_width(width).map(Record::filled).max().unwrap_or(0);
        Ok(Self { dialect, rows, failure, width, agreeing, filled })
    }

    /// The best delimiter splits the most rows alike, and then fits the most quotes. Failing that, it splits the first row.
    fn score(&self, usual: u8) -> (usize, usize, bool, bool) {
        let splits_first = self.rows.first().is_some_and(|row| row.width() > 1);
        match self.width {
            2.. => (self.agreeing, self.rows.iter().map(|row| row.quoted.len()).sum(), splits_first, false),
            _ => (0, 0, splits_first, self.dialect.delimiter == usual),
        }
    }

    fn is_one_column(&self) -> bool {
        self.failure.is_none() && self.rows.iter().all(|row| row.width() == 1)
    }

    /// How many rows stand above the header: lone cells, `Label:` rows, or short rows before a gap.
    fn titles(&self) -> usize {
        let short = self.rows.iter().take_while(|row| row.filled() < self.filled).count();
        if let (Some(last), Some(next)) = (self.rows[..short].last(), self.rows.get(short))
            && next.line > last.line + 1
            && !next.cells().any(is_value)
        {
            return short;
        }
        let is_title = |row: &&Record| {
            let first = row.cells().next().unwrap_or_default();
            row.filled() == 1 || first.ends_with(':') || (first.starts_with('#') && row.width() < self.width)
        };
        self.rows[..short].iter().take_while(is_title).count()
    }
}
