//! The flags that say how to read the input.

use std::path::Path;

use clap::ValueEnum;
use encoding_rs::Encoding;

/// The flags.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(about = None)]
pub struct InputOptions {
    /// The format of the input [default: told by its content and name]
    #[arg(long, value_name = "FORMAT")]
    pub(crate) input_format: Option<Format>,
    /// Adds a column for each key of folders that are named KEY=VALUE
    #[arg(long)]
    pub(crate) hive_partitioning: bool,
    /// Matches the columns of several files by name, with NULL where a file lacks one
    #[arg(long)]
    pub(crate) union_by_name: bool,
    /// What separates cells: one character, or `tab` [default: one of , ; | and tab]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub(crate) delimiter: Option<u8>,
    /// How a quote is written inside a quoted cell, or `none` if quotes are plain text [default: doubled]
    #[arg(long, value_name = "STYLE")]
    pub(crate) quotes: Option<Quotes>,
    /// The encoding of text, such as shift_jis [default: UTF-8, UTF-16 or Windows-1252]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub(crate) encoding: Option<&'static Encoding>,
    /// How many lines come before the header [default: those that look like a title]
    #[arg(long, value_name = "N")]
    pub(crate) skip_rows: Option<u64>,
    /// How many rows at the end of CSV or TSV are no data, such as totals [default: none]
    #[arg(long, value_name = "N")]
    pub(crate) skip_footer: Option<u8>,
    /// The first row is data, and the columns are column1, column2 and so on
    #[arg(long)]
    pub(crate) no_header: bool,
    /// A row with no values is a row of NULLs, and "" is empty text, as `run` writes them
    #[arg(long)]
    pub(crate) keep_empty: bool,
    /// The decimal mark of numbers [default: the one that the values show]
    #[arg(long, value_name = "MARK")]
    pub(crate) decimal: Option<Mark>,
    /// How to read a date like 01/02/2024 [default: the order that the values show]
    #[arg(long, value_name = "ORDER")]
    pub(crate) date_order: Option<DateOrder>,
    /// A text that stands for a missing value (repeatable)
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) nulls: Vec<String>,
    /// The type of a column: text, int, float, decimal, bool, date or timestamp (repeatable)
    #[arg(long = "type", value_name = "NAME=TYPE", value_parser = column_type)]
    pub(crate) types: Vec<(String, Type)>,
    #[arg(skip)]
    pub(crate) sets_aside: bool,

    /// The columns whose values must keep their spelling.
    #[arg(skip)]
    pub(crate) spelled: Vec<String>,
}

impl InputOptions {
    /// For JSON whose values are spelled as these options say, and whose named columns have these types.
    pub fn for_json<'a>(
        &self,
        types: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, &'static str> {
        let typed = |(name, wanted): (&str, _)| {
            Ok((name.to_owned(), Type::from_str(wanted, true).map_err(|_| TYPES)?))
        };
        Ok(Self {
            input_format: Some(Format::Json),
            types: types.map(typed).collect::<Result<_, &str>>()?,
            decimal: self.decimal,
            date_order: self.date_order,
            nulls: self.nulls.clone(),
            ..Self::default()
        })
    }

    /// Has these columns be text unless they are plain integers, so that `1.10` does not become `1.1`.
    pub fn keeping_spelling(self, spelled: Vec<String>) -> Self {
        Self { spelled, ..self }
    }

    /// Says whether a line of text that cannot be read is set aside, where it would be an error.
    pub fn setting_aside(self, sets_aside: bool) -> Self {
        Self { sets_aside, ..self }
    }

    pub(crate) fn type_of(&self, column: &str) -> Option<Type> {
        self.types.iter().rev().find(|(name, _)| name == column).map(|(_, wanted)| *wanted)
    }

    pub(crate) fn is_null(&self, value: &str) -> bool {
        self.nulls.iter().any(|null| null == value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Csv,
    Tsv,
    #[value(aliases = ["ndjson", "jsonl"])]
    Json,
    Parquet,
    Arrow,
}

impl Format {
    pub(crate) fn of_name(path: &Path) -> Option<Self> {
        Self::from_str(path.extension()?.to_str()?, true).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Quotes {
    Doubled,
    Backslash,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Mark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Type {
    #[value(aliases = ["string", "utf8", "varchar"])]
    Text,
    #[value(aliases = ["integer", "int64"])]
    Int,
    #[value(aliases = ["double", "float64"])]
    Float,
    Decimal,
    #[value(alias = "boolean")]
    Bool,
    Date,
    Timestamp,
}

const TYPES: &str = "TYPE is text, int, float, decimal, bool, date or timestamp";

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected `tab` or one ASCII character other than a quote"),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a name such as utf-8, utf-16le, windows-1251, shift_jis or gbk")
}

fn column_type(text: &str) -> Result<(String, Type), &'static str> {
    let expected = "expected NAME=TYPE, where TYPE is text, int, float, decimal, bool, date or timestamp";
    let (name, wanted) = text.rsplit_once('=').ok_or(expected)?;
    Ok((name.to_owned(), Type::from_str(wanted, true).map_err(|_| expected)?))
}
