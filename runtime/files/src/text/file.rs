//! A window of decoded text that moves through a file and knows its line.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Decoder, DecoderResult, Encoding};
use serde::de::IgnoredAny;

use super::encoding;
use crate::options::{Format, InputOptions};
use crate::source::{Contents, Source};

const BLOCK: usize = 256 << 10;
const MAX_ROW_MIB: usize = 16;

/// A file that can be read several times.
pub(super) struct TextFile {
    pub contents: Contents,
    pub encoding: &'static Encoding,
    pub format: Format,
}

impl TextFile {
    /// `None` if it is blank.
    pub(super) fn open(
        source: &Source,
        options: &InputOptions,
        notes: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let contents = source.open_as(None, options)?;
        let encoding = options.encoding.map_or_else(|| encoding::detect(contents.stream()?, notes), Ok)?;
        let (file, named) = (Self { contents, encoding, format: Format::Csv }, source.named_format());
        let sample = file.pass()?;
        let mut start = sample.rest().bytes().filter(|byte| !byte.is_ascii_whitespace());
        // Objects under a comment or a line of log would split at their commas, and could pass for CSV.
        let is_object =
            |line: &str| line.starts_with("{\"") && serde_json::from_str::<IgnoredAny>(line).is_ok();
        let format = match (start.next(), start.next()) {
            (None, _) if sample.ended() => return Ok(None),
            (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b']')) => Format::Json,
            _ if named.is_none() && sample.rest().lines().take(10).any(is_object) => Format::Json,
            _ => named.unwrap_or(Format::Csv),
        };
        Ok(Some(Self { format: options.input_format.unwrap_or(format), ..file }))
    }

    pub(super) fn pass(&self) -> Result<Text> {
        let (reader, decoder) = (self.contents.stream()?, self.encoding.new_decoder());
        let mut text = Text {
            reader,
            decoder,
            raw: Vec::new(),
            decoded: String::new(),
            start: 0,
            line: 1,
            ended: false,
        };
        text.extend().map(|()| text)
    }
}

pub(super) struct Text {
    reader: Box<dyn Read + Send>,
    decoder: Decoder,
    raw: Vec<u8>,
    decoded: String,
    start: usize,
    line: u64,
    ended: bool,
}

impl Text {
    /// What has been decoded and not yet passed.
    pub(super) fn rest(&self) -> &str {
        &self.decoded[self.start..]
    }

    /// The line on which `rest` starts.
    pub(super) fn line(&self) -> u64 {
        self.line
    }

    /// Whether `rest` reaches the end of the file.
    pub(super) fn ended(&self) -> bool {
        self.ended
    }

    pub(super) fn advance(&mut self, bytes: usize, lines: u64) {
        self.start += bytes;
        self.line += lines;
    }

    /// Makes `rest` longer. It doubles, so that parsing a long row again and again takes linear time.
    pub(super) fn extend(&mut self) -> Result<()> {
        self.decoded.drain(..self.start);
        self.start = 0;
        ensure!(
            self.decoded.len() < MAX_ROW_MIB << 20,
            "the row on line {} is longer than {MAX_ROW_MIB} MiB: is a quote or bracket left open?",
            self.line
        );
        let wanted = BLOCK.max(self.decoded.len());
        self.raw.clear();
        self.ended = self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.raw)? < wanted;
        let room = self.decoder.max_utf8_buffer_length_without_replacement(self.raw.len());
        self.decoded.reserve(room.context("a row is too long")?);
        match self.decoder.decode_to_string_without_replacement(&self.raw, &mut self.decoded, self.ended).0 {
            DecoderResult::InputEmpty => Ok(()),
            _ => bail!(
                "line {} is not valid {}: name the encoding with --encoding, such as windows-1252, \
                 windows-1251, shift_jis or gbk",
                self.line + line_breaks(&self.decoded),
                self.decoder.encoding().name()
            ),
        }
    }

    /// The bytes of the rest of this line with its end. The start of the next line is in `rest` too.
    pub(super) fn line_length(&mut self) -> Result<usize> {
        loop {
            let rest = self.rest();
            match rest.find(['\r', '\n']) {
                Some(end) if self.ended || end + 2 < rest.len() => {
                    return Ok(end + 1 + usize::from(rest[end..].starts_with("\r\n")));
                }
                _ if self.ended => return Ok(rest.len()),
                _ => self.extend()?,
            }
        }
    }

    pub(super) fn skip_lines(&mut self, count: u64) -> Result<()> {
        let target = self.line.saturating_add(count);
        while self.line < target {
            let length = self.line_length()?;
            ensure!(self.rest()[..length].ends_with(['\r', '\n']), "it has no rows after line {count}");
            self.advance(length, 1);
        }
        Ok(())
    }
}

/// Counts LF, CRLF and CR alike.
pub(super) fn line_breaks(text: &str) -> u64 {
    let mut count = text.bytes().filter(|byte| *byte == b'\n').count();
    if text.as_bytes().contains(&b'\r') {
        count += text.split('\r').skip(1).filter(|after| !after.starts_with('\n')).count();
    }
    count as u64
}
