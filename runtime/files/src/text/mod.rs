//! CSV and JSON.
//!
//! Text is read twice. The first pass sees every value of every file before a column gets its type, so a late row
//! cannot contradict the batches that went before it.

mod column;
mod delimited;
mod encoding;
mod evidence;
mod file;
mod json;
mod layout;
mod moment;
mod number;
mod record;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use arrow::datatypes::Fields;
use encoding_rs::Encoding;

use self::file::TextFile;
use crate::dataset::Dataset;
use crate::options::{Format, InputOptions};
use crate::source::{Notes, Source};
use crate::{Sink, batch_bytes};

/// The most columns of a text file, nested ones included.
const MAX_COLUMNS: usize = 16_384;

/// The first pass.
trait Survey {
    /// `suffix` follows a line's number in a message on all the files, and says which file that is.
    fn see(&mut self, file: &TextFile, suffix: &str, notes: &mut Vec<String>) -> Result<()>;

    /// The names that `--type` can give.
    fn names(&self) -> Vec<String>;

    fn finish(self: Box<Self>, notes: &mut Vec<String>) -> Result<(Fields, SecondPass)>;
}

type SecondPass = Box<dyn FnMut(&TextFile, SetAside<'_>, Sink<'_>) -> Result<()> + Send>;

/// Takes the number of a line that cannot be read, why not, and its text.
type SetAside<'a> = &'a mut dyn FnMut(u64, String, &str) -> Result<()>;

/// A line that was set aside, or several that were one row.
#[derive(Debug)]
pub struct Reject {
    /// The file that has it.
    pub file: String,
    /// Its number there, from 1.
    pub line: u64,
    /// What is wrong with it.
    pub error: String,
    /// As it was written.
    pub text: String,
}

/// `--type` names a column that is not there.
#[derive(Debug, thiserror::Error)]
#[error("there is no column `{name}`")]
pub struct UnknownColumn {
    /// What it names.
    pub name: String,
    /// The columns that there are.
    pub known: Vec<String>,
}

pub(crate) struct Reader {
    pub fields: Fields,
    files: Vec<(Source, &'static Encoding, Format)>,
    second_pass: SecondPass,
}

impl Reader {
    pub(crate) fn survey(sources: Vec<Source>, options: &InputOptions, notes: &mut Notes) -> Result<Self> {
        let is_alone = sources.len() == 1;
        let name = if is_alone { sources[0].name.clone() } else { Default::default() };
        let (mut files, mut survey) = (Vec::new(), None::<(bool, Box<dyn Survey + '_>)>);
        for source in sources {
            let seen = notes.about(&source.name, |notes| {
                // Spark writes an empty file for a partition without rows.
                let Some(file) = TextFile::open(&source, options, notes)? else { return Ok(None) };
                let is_json = file.format == Format::Json;
                let (first_is_json, survey) = survey.get_or_insert_with(|| match is_json {
                    true => (true, Box::new(json::Objects::new(options))),
                    false => (false, Box::new(delimited::Cells::new(options, &source.name))),
                });
                ensure!(
                    is_json == *first_is_json,
                    "JSON and CSV are not one table; a glob can choose one kind"
                );
                let suffix = if is_alone { String::new() } else { format!(" of {}", source.name.display()) };
                survey.see(&file, &suffix, notes).map(|()| Some((file.encoding, file.format)))
            });
            let seen = seen.with_context(|| source.cannot_read())?;
            files.extend(seen.map(|(encoding, format)| (source, encoding, format)));
        }
        let finish = |notes: &mut Vec<String>| {
            let (_, survey) = survey.context("it is empty")?;
            let known = survey.names();
            match options.types.iter().find(|(name, _)| !known.contains(name)) {
                Some((name, _)) => Err(UnknownColumn { name: name.clone(), known }.into()),
                None => survey.finish(notes),
            }
        };
        let all = if is_alone { &name } else { Path::new("the input") };
        let (fields, second_pass) =
            notes.about(&name, finish).with_context(|| format!("cannot read {}", all.display()))?;
        Ok(Self { fields, files, second_pass })
    }

    /// Reads the wanted columns of every file in turn.
    pub(crate) fn read(
        mut self,
        dataset: &Dataset,
        wanted: &[usize],
        rejects: &mut dyn FnMut(&[Reject]) -> Result<()>,
        sink: Sink<'_>,
    ) -> Result<()> {
        let mut read = |source: &Source, encoding, format| {
            let file = TextFile { contents: source.open()?, encoding, format };
            let mapping = dataset.mapping(&source.name, &self.fields, wanted)?;
            let (mut held, mut bytes) = (Vec::new(), 0);
            let mut set_aside = |line, error, text: &str| {
                let text = text.trim_end_matches(['\r', '\n']).to_owned();
                bytes += size_of::<Reject>() + text.len();
                held.push(Reject { file: source.name.display().to_string(), line, error, text });
                if bytes >= batch_bytes(1) {
                    bytes = 0;
                    rejects(&std::mem::take(&mut held))?;
                }
                Ok(())
            };
            (self.second_pass)(&file, &mut set_aside, &mut |batch| {
                sink(mapping.apply(&batch.project(&mapping.needed)?)?)
            })?;
            if held.is_empty() { Ok(()) } else { rejects(&held) }
        };
        self.files.iter().try_for_each(|(source, encoding, format)| {
            read(source, *encoding, *format).with_context(|| source.cannot_read())
        })
    }
}

/// The start of a value, in quotes, for a message.
fn quote(value: &str) -> String {
    let end = value.char_indices().nth(60).map_or(value.len(), |(end, _)| end);
    format!("\"{}{}\"", value[..end].replace('\n', "\\n"), if end < value.len() { "…" } else { "" })
}
