//! `--url` and `--header`: text with a row's values in the places of `{column}`.

use std::sync::Arc;

use anabranch_files::output::{Cells, plain_columns};
use anyhow::{Context, bail, ensure};
use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Schema;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::signature::find_all;

/// All but RFC 3986's unreserved characters, so that a value is never a part of the URL's syntax.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct Template {
    /// The text around the places, which is one piece more.
    texts: Vec<String>,
    /// The input column for each place.
    pub columns: Vec<usize>,
    is_url: bool,
}

impl Template {
    pub(super) fn url(text: &str, input: &Schema) -> anyhow::Result<Self> {
        ensure!(
            text.starts_with("http://") || text.starts_with("https://"),
            "it must start with http:// or https://"
        );
        Self::parse(text, input, true)
    }

    pub(super) fn headers(lines: &[String], input: &Schema) -> anyhow::Result<Self> {
        ensure!(lines.iter().all(|line| line.contains(':')), "write it as 'Name: value'");
        Self::parse(&lines.join("\n"), input, false)
    }

    fn parse(text: &str, input: &Schema, is_url: bool) -> anyhow::Result<Self> {
        let (texts, names) = split(text)?;
        Ok(Self { texts, columns: find_all(input, &names)?, is_url })
    }

    /// The text of each row. `values` has the template's columns, and comes after `earlier_rows` of the input. A URL
    /// with a NULL value is NULL, and so are the headers of a row whose URL is among the `skipped`.
    pub(super) fn fill(
        &self,
        values: &RecordBatch,
        earlier_rows: usize,
        skipped: Option<&NullBuffer>,
    ) -> anyhow::Result<ArrayRef> {
        let columns = plain_columns(values)?;
        let mut cells = columns.iter().map(Cells::new).collect::<Result<Vec<_>, _>>()?;
        let (mut filled, mut text) = (StringBuilder::new(), String::new());
        'rows: for row in 0..values.num_rows() {
            text.clone_from(&self.texts[0]);
            for ((cells, (field, _)), after) in cells.iter_mut().zip(&columns).zip(&self.texts[1..]) {
                let place =
                    || format!("column `{}` in row {} of the input", field.name(), earlier_rows + row + 1);
                let Some(value) = cells.get(row)? else {
                    // Without its key a request could be made twice, so a header is never just left out.
                    let is_skipped = self.is_url || skipped.is_some_and(|skipped| skipped.is_null(row));
                    ensure!(is_skipped, "{}: a NULL cannot go in a header", place());
                    filled.append_null();
                    continue 'rows;
                };
                self.push(&mut text, value, after).with_context(place)?;
            }
            filled.append_value(&text);
        }
        Ok(Arc::new(filled.finish()))
    }

    fn push(&self, text: &mut String, value: &str, after: &str) -> anyhow::Result<()> {
        let is_whole_step =
            text.ends_with('/') && !text.contains('?') && (after.is_empty() || after.starts_with(['/', '?']));
        match value {
            "" | "." | ".." if self.is_url && is_whole_step => {
                bail!("{value:?} in the path would name another resource")
            }
            _ if self.is_url => text.extend(utf8_percent_encode(value, ESCAPED)),
            _ if value.contains(['\r', '\n']) => bail!("a line break cannot go in a header"),
            _ => text.push_str(value),
        }
        text.push_str(after);
        Ok(())
    }
}

/// The text around the places of a template, and their names.
pub(super) fn split(mut text: &str) -> anyhow::Result<(Vec<String>, Vec<String>)> {
    let (mut texts, mut names) = (Vec::new(), Vec::new());
    while let Some((before, after)) = text.split_once('{') {
        let name;
        (name, text) = after.split_once('}').context("a `{` has no `}`")?;
        texts.push(before.to_owned());
        names.push(name.to_owned());
    }
    texts.push(text.to_owned());
    Ok((texts, names))
}
