//! Splits JSON text into rows, and values into their parts.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::super::file::{Text, line_breaks};
use super::super::quote;
use crate::options::InputOptions;

pub(super) struct Rows {
    text: Text,
    in_array: bool,
    pub first_bare_word: Option<u64>,
}

impl Rows {
    pub(super) fn new(mut text: Text, options: &InputOptions) -> Result<Self> {
        text.skip_lines(options.skip_rows.unwrap_or(0))?;
        Ok(Self { text, in_array: false, first_bare_word: None })
    }

    /// Shows `visit` the next row and its line, if there is one.
    pub(super) fn next(&mut self, visit: impl FnOnce(&Object<'_>, u64) -> Result<()>) -> Result<bool> {
        loop {
            let (rest, line) = (self.text.rest(), self.text.line());
            match rest.as_bytes() {
                [] | [b'\r'] if !self.text.ended() => self.text.extend()?,
                [] => {
                    ensure!(!self.in_array, "it ends on line {line}, before the `]` of its array");
                    return Ok(false);
                }
                [b'\r', b'\n', ..] => self.text.advance(2, 1),
                [b'\r' | b'\n', ..] => self.text.advance(1, 1),
                [b' ' | b'\t' | b',', ..] => self.text.advance(1, 0),
                [bracket @ (b'[' | b']'), ..] if (*bracket == b']') == self.in_array => {
                    self.in_array = !self.in_array;
                    self.text.advance(1, 0);
                }
                [b'{', ..] => {
                    let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Object<'_>>();
                    let error = match stream.next().context("a row is missing")? {
                        Ok(object) => {
                            visit(&object, line)?;
                            let length = stream.byte_offset();
                            let lines = line_breaks(&rest[..length]);
                            self.text.advance(length, lines);
                            return Ok(true);
                        }
                        Err(error) => error,
                    };
                    let (quoted, length) = with_words_quoted(rest);
                    if let Ok(object) = serde_json::from_str(&quoted) {
                        visit(&object, line)?;
                        self.first_bare_word.get_or_insert(line);
                        self.text.advance(length, line_breaks(&rest[..length]));
                        return Ok(true);
                    }
                    let is_cut = length == rest.len() && quoted.len() > length;
                    let lines = rest.split_inclusive('\n').take(error.line().saturating_sub(1));
                    let offset = lines.map(str::len).sum::<usize>() + error.column();
                    if self.text.ended()
                        || !(error.is_eof() || is_cut || offset + "Infinity".len() >= rest.len())
                    {
                        ensure!(!error.is_eof(), "it ends in the middle of the row on line {line}");
                        let (before, after) =
                            rest.split_at(rest.floor_char_boundary(offset.saturating_sub(1)));
                        let (line, cause) = (line + line_breaks(before), cause(&error));
                        bail!("line {line} is not JSON at {}: {cause}", first_line(after));
                    }
                    self.text.extend()?;
                }
                _ => bail!("line {line} has {} where a JSON object belongs", first_line(rest)),
            }
        }
    }
}

/// The first object of the text, with quotes around the floats that Python writes as bare words, and its length.
fn with_words_quoted(text: &str) -> (String, usize) {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)"(?:[^"\\]|\\.)*(?:"|\\?$)|[{}]|NaN|-?Infinity"#).expect("it is a constant")
    });
    let (mut quoted, mut end, mut depth) = (String::new(), 0, 0);
    for token in TOKEN.find_iter(text) {
        let mark = if token.as_str().starts_with(['"', '{', '}']) { "" } else { "\"" };
        quoted.extend([&text[end..token.start()], mark, token.as_str(), mark]);
        (end, depth) =
            (token.end(), depth + i32::from(token.as_str() == "{") - i32::from(token.as_str() == "}"));
        if depth == 0 {
            return (quoted, end);
        }
    }
    (quoted + &text[end..], text.len())
}

fn first_line(text: &str) -> String {
    quote(text.split(['\r', '\n']).next().unwrap_or_default())
}

/// The message without its position, which counts from the row and not from the file.
fn cause(error: &serde_json::Error) -> String {
    error.to_string().split(" at line ").next().unwrap_or_default().to_owned()
}

/// One level of a value.
pub(super) enum Value<'a> {
    Null,
    /// A number or a boolean.
    Literal(&'a str),
    String(Cow<'a, str>),
    Array(Vec<&'a RawValue>),
    Object(Object<'a>),
}

impl<'a> Value<'a> {
    pub(super) fn parse(raw: &'a RawValue, line: u64, options: &InputOptions) -> Result<Self> {
        let json = raw.get();
        let value = match json.as_bytes().first() {
            Some(b'n') => Ok(Self::Null),
            Some(b'"') => serde_json::from_str(json).map(|Unescaped(text)| Self::String(text)),
            Some(b'[') => serde_json::from_str(json).map(Self::Array),
            Some(b'{') => serde_json::from_str(json).map(Self::Object),
            _ => Ok(Self::Literal(json)),
        };
        match value {
            Ok(Self::String(text)) if options.is_null(&text) => Ok(Self::Null),
            Ok(Self::Literal(text)) if options.is_null(text) => Ok(Self::Null),
            Ok(value) => Ok(value),
            Err(error) => bail!("line {line} is not JSON at {}: {}", quote(json), cause(&error)),
        }
    }
}

/// A string, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Unescaped<'a>(#[serde(borrow)] Cow<'a, str>);

/// The members of an object in their order, repeated keys included.
pub(super) struct Object<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Unescaped(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}
