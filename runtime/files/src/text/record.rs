//! Splits delimited text into rows of cells.
//!
//! The `csv` crate takes an unclosed quote for a cell that holds the rest of the file, does not see a quote
//! after a space, and counts no lines that end in CR.

use anyhow::{Result, bail, ensure};

use super::MAX_COLUMNS;
use super::file::{Text, line_breaks};
use crate::options::Quotes;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quotes: Option<Quotes>,
}

/// One row, whose buffers serve the next row too.
#[derive(Clone, Default)]
pub(super) struct Record {
    pub line: u64,
    /// What another `--quotes` would read otherwise.
    pub doubt: Option<&'static str>,
    /// The places of the cells that are in quotes.
    pub quoted: Vec<usize>,
    /// The row as it was written, and what kept it from being split, if it was read to be set aside perhaps.
    pub written: String,
    pub fault: Option<String>,
    text: String,
    ends: Vec<usize>,
}

impl Record {
    pub(super) fn width(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.text[std::mem::replace(&mut start, end)..end])
    }

    /// The width without the empty cells at the end.
    pub(super) fn filled(&self) -> usize {
        if self.text.is_empty() { 0 } else { self.ends.partition_point(|end| *end < self.text.len()) + 1 }
    }

    pub(super) fn is_blank(&self) -> bool {
        self.text.is_empty() && self.quoted.is_empty() && self.fault.is_none()
    }

    /// Moves to the next row, if there is one. If it `sets_aside`, a line whose quotes are wrong, but all closed, is a row
    /// with a fault.
    pub(super) fn read(&mut self, text: &mut Text, dialect: Dialect, sets_aside: bool) -> Result<bool> {
        while !(text.ended() && text.rest().is_empty()) {
            (self.line, self.fault) = (text.line(), None);
            let (bytes, lines) = match self.parse(text.rest(), dialect, text.ended()) {
                Ok(Some(parsed)) => parsed,
                Ok(None) => {
                    text.extend()?;
                    continue;
                }
                Err(fault) if sets_aside && self.fault.is_some() => {
                    let bytes = text.line_length()?;
                    // The next line could be the inside of a cell, and pass for a row.
                    ensure!(text.rest()[..bytes].matches('"').count().is_multiple_of(2), fault);
                    (bytes, 1)
                }
                Err(fault) => return Err(fault),
            };
            if sets_aside {
                text.rest()[..bytes].clone_into(&mut self.written);
            }
            let is_a_row = |line: &str| line.split(char::from(dialect.delimiter)).count() == self.width();
            let row = text.rest()[..bytes].trim_end_matches(['\r', '\n']);
            if lines > 0 && !self.quoted.is_empty() && row.contains('\n') && row.lines().all(is_a_row) {
                self.doubt = Some(
                    "a quoted cell of several lines, which could be rows: pass --quotes none if they are",
                );
            }
            text.advance(bytes, lines);
            return Ok(true);
        }
        Ok(false)
    }

    /// The bytes and lines of the first row of `rest`, or `None` if it may go on beyond that.
    fn parse(&mut self, rest: &str, dialect: Dialect, ended: bool) -> Result<Option<(usize, u64)>> {
        self.text.clear();
        self.ends.clear();
        self.quoted.clear();
        self.doubt = None;
        let Dialect { delimiter, quotes } = dialect;
        let escape = if quotes == Some(Quotes::Backslash) { '\\' } else { '"' };
        let bytes = rest.as_bytes();
        let ends_cell = |byte: &u8| *byte == delimiter || *byte == b'\n' || *byte == b'\r';
        let cell_end =
            |from: usize| bytes[from..].iter().position(ends_cell).map_or(bytes.len(), |n| from + n);
        let (mut start, mut lines) = (0, 0);
        loop {
            let mut end = cell_end(start);
            let cell = trim(&rest[start..end]);
            if cell.starts_with('"') && quotes != Some(Quotes::None) {
                let line = self.line + lines;
                let open = end - rest[start..end].trim_start().len() + 1;
                let Some(close) = closing_quote(rest, open, escape) else {
                    ensure!(!ended, "the quote that opens on line {line} is never closed; {STYLES}");
                    return Ok(None);
                };
                let after = cell_end(close + 1);
                let has_backslash =
                    quotes.is_none() && bytes[open..=close].windows(2).any(|it| it == b"\\\"");
                if has_backslash {
                    self.doubt = Some(
                        "a backslash before a quote, read as text: pass --quotes backslash if it escapes",
                    );
                }
                if after == bytes.len() && !ended {
                    return Ok(None);
                } else if trim(&rest[close + 1..after]).is_empty() {
                    self.push_quoted(&rest[open..close], escape);
                    lines += line_breaks(&rest[open..close]);
                } else if after == end && !has_backslash {
                    // The quotes are part of the text, as in: "Heroes" (live)
                    self.text.push_str(cell);
                } else {
                    let fault = format!("text follows the quoted cell on line {line}; {STYLES}");
                    self.fault = (line_breaks(&rest[..after]) == 0).then(|| fault.clone());
                    bail!(fault);
                }
                end = after;
            } else {
                self.text.push_str(cell);
            }
            self.ends.push(self.text.len());
            ensure!(self.ends.len() <= MAX_COLUMNS, "line {} has more than {MAX_COLUMNS} cells", self.line);
            match bytes[end..] {
                [] | [b'\r'] if !ended => return Ok(None),
                [] => return Ok(Some((end, lines))),
                [b'\r', b'\n', ..] => return Ok(Some((end + 2, lines + 1))),
                [b'\r' | b'\n', ..] => return Ok(Some((end + 1, lines + 1))),
                _ => start = end + 1,
            }
        }
    }

    fn push_quoted(&mut self, mut inside: &str, escape: char) {
        self.quoted.push(self.ends.len());
        while let Some((before, after)) = inside.split_once(escape) {
            // A backslash before anything but a quote or a backslash is text.
            let (kept, rest) = after.split_at(after.starts_with(['"', escape]).into());
            self.text.extend([before, if kept.is_empty() { "\\" } else { kept }]);
            inside = rest;
        }
        self.text.push_str(inside);
    }
}

const STYLES: &str = "a quote inside a cell is doubled, unless --quotes is backslash or none";

fn closing_quote(text: &str, mut from: usize, escape: char) -> Option<usize> {
    loop {
        let found =
            from + if escape == '"' { text[from..].find('"') } else { text[from..].find(['"', escape]) }?;
        let is_pair = text[found..].starts_with(escape) && text[found + 1..].starts_with(['"', escape]);
        if !is_pair && text[found..].starts_with('"') {
            return Some(found);
        }
        from = found + 1 + usize::from(is_pair);
    }
}

/// `str::trim`, without decoding characters where there is plainly nothing to trim.
pub(super) fn trim(cell: &str) -> &str {
    match cell.as_bytes() {
        [] | [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => cell,
        _ => cell.trim(),
    }
}
