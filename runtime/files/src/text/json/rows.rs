//! Splits JSON text into rows, and values into their parts.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::super::column::misfit;
use super::super::file::{Text, line_breaks};
use super::super::{SetAside, quote};
use crate::options::{InputOptions, Type};

pub(super) const MAX_DEPTH: usize = 32;

pub(super) struct Rows<'a> {
    text: Text,
    options: &'a InputOptions,
    in_array: bool,
    /// Whether a line was set aside that may have been the start of a longer row.
    has_open_reject: bool,
    pub first_bare_word: Option<u64>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(mut text: Text, options: &'a InputOptions) -> Result<Self> {
        text.skip_lines(options.skip_rows.unwrap_or(0))?;
        Ok(Self { text, options, in_array: false, has_open_reject: false, first_bare_word: None })
    }

    /// Shows `visit` the next row and its line, if there is one.
    pub(super) fn next(
        &mut self,
        set_aside: SetAside<'_>,
        mut visit: impl FnMut(&Object<'_>, u64) -> Result<()>,
    ) -> Result<bool> {
        loop {
            let (rest, line, options) = (self.text.rest(), self.text.line(), self.options);
            // Says whether it was a row, and not set aside.
            let mut take = |object: &Object<'_>, written: &str| match options
                .sets_aside
                .then(|| fault(object, "", 0, options))
                .flatten()
            {
                Some(fault) => set_aside(line, fault, written).map(|()| false),
                None => visit(object, line).map(|()| true),
            };
            let (length, is_row) = match rest.as_bytes() {
                [] | [b'\r' | b'['] if !self.text.ended() => {
                    self.text.extend()?;
                    continue;
                }
                [] => {
                    ensure!(!self.in_array, "it ends on line {line}, before the `]` of its array");
                    return Ok(false);
                }
                [b'\r', b'\n', ..] => (2, false),
                [b'\r' | b'\n' | b' ' | b'\t' | b',', ..] => (1, false),
                [bracket @ (b'[' | b']'), after @ ..]
                    if (*bracket == b']') == self.in_array
                        && (self.in_array
                            || after.first().is_none_or(|next| b"{] \t\r\n".contains(next))) =>
                {
                    self.in_array = !self.in_array;
                    (1, false)
                }
                [b'{', ..] => {
                    let (mut stream, quoted) =
                        (serde_json::Deserializer::from_str(rest).into_iter::<Object<'_>>(), OnceCell::new());
                    let (object, length) = match stream.next().context("a row is missing")? {
                        Ok(object) => (object, stream.byte_offset()),
                        Err(error) => {
                            let (quoted, length) = quoted.get_or_init(|| with_words_quoted(rest));
                            let Ok(object) = serde_json::from_str(quoted) else {
                                let is_cut = *length == rest.len() && quoted.len() > *length;
                                match self.explain(&error, is_cut) {
                                    Some(fault) => self.reject(fault, set_aside)?,
                                    None => self.text.extend()?,
                                }
                                continue;
                            };
                            self.first_bare_word.get_or_insert(line);
                            (object, *length)
                        }
                    };
                    // A brace too many makes an object of the first part of a row.
                    match rest[length..].trim_start_matches([' ', '\t', ',']).as_bytes() {
                        _ if !options.sets_aside || self.in_array => {}
                        [] if !self.text.ended() => {
                            self.text.extend()?;
                            continue;
                        }
                        [] | [b'\r' | b'\n' | b'{', ..] => {}
                        _ => {
                            self.reject(format!("text follows the object on line {line}"), set_aside)?;
                            continue;
                        }
                    }
                    (length, take(&object, &rest[..length])?)
                }
                _ => {
                    self.reject(
                        format!("line {line} has {} where a JSON object belongs", first_line(rest)),
                        set_aside,
                    )?;
                    continue;
                }
            };
            self.text.advance(length, line_breaks(&rest[..length]));
            if is_row {
                return Ok(true);
            }
        }
    }

    /// What is wrong with the next row, unless more of the text may make it whole.
    fn explain(&self, error: &serde_json::Error, is_cut: bool) -> Option<String> {
        let (rest, line) = (self.text.rest(), self.text.line());
        let lines = rest.split_inclusive('\n').take(error.line().saturating_sub(1));
        let offset = lines.map(str::len).sum::<usize>() + error.column();
        if !self.text.ended() && (error.is_eof() || is_cut || offset + "Infinity".len() >= rest.len()) {
            return None;
        }
        if error.is_eof() {
            return Some(format!("it ends in the middle of the row on line {line}"));
        }
        let (before, after) = rest.split_at(rest.floor_char_boundary(offset.saturating_sub(1)));
        Some(format!(
            "line {} is not JSON at {}: {}",
            line + line_breaks(before),
            first_line(after),
            cause(error)
        ))
    }

    /// Sets the rest of the line aside, if rows are lines. Otherwise a part of a row could pass for the next.
    fn reject(&mut self, fault: String, set_aside: SetAside<'_>) -> Result<()> {
        ensure!(self.options.sets_aside, fault);
        let length = self.text.line_length()?;
        let (line, after) = self.text.rest().split_at(length);
        let goes_on = line.starts_with('{') && after.starts_with([' ', '\t', '"', '}']);
        let is_a_tail = self.has_open_reject && line.starts_with(['"', '}', ']']);
        ensure!(
            !(self.in_array || goes_on || is_a_tail),
            "{fault}; it is not set aside, because the rows are not one on each line"
        );
        self.has_open_reject |= line.trim_end().ends_with(['{', '[', ':', ',']);
        set_aside(self.text.line(), fault, line)?;
        self.text.advance(length, 1);
        Ok(())
    }
}

/// Why an object is set aside: a key that comes twice, or a value against its `--type`.
fn fault(object: &Object<'_>, parent: &str, depth: usize, options: &InputOptions) -> Option<String> {
    let mut keys = HashSet::new();
    object.0.iter().find_map(|(key, raw)| {
        let path = if parent.is_empty() { key.to_string() } else { format!("{parent}.{key}") };
        match keys.insert(key) {
            true => value_fault(raw, &path, depth, options),
            false => Some(format!("it has the key {} twice", quote(&path))),
        }
    })
}

fn value_fault(raw: &RawValue, path: &str, depth: usize, options: &InputOptions) -> Option<String> {
    let wanted = options.type_of(path);
    match Value::parse(raw, 0, options).ok().filter(|_| wanted != Some(Type::Text) && depth < MAX_DEPTH)? {
        Value::Null => None,
        Value::String(text) => misfit(path, wanted?, &text),
        Value::Array(items) => items.iter().find_map(|item| value_fault(item, path, depth + 1, options)),
        Value::Object(object) if wanted.is_none() => fault(&object, path, depth + 1, options),
        Value::Literal(_) | Value::Object(_) => misfit(path, wanted?, raw.get()),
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
