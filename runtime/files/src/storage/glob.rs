//! Which names a glob or a folder stands for.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::{Error, Result};

/// What Spark and its like keep beside their data. Unfinished output is in `_temporary`.
const BOOKKEEPING: [&str; 6] =
    ["_temporary", "_SUCCESS", "_metadata", "_common_metadata", "_started_", "_committed_"];
/// Logs that say which files belong to a table.
const LOGS: [&str; 3] = [".hoodie", "_delta_log", "_spark_metadata"];

pub(super) struct Glob {
    /// The folder before the first wildcard.
    pub base: PathBuf,
    pub parts: Vec<Part>,
    /// It was written as a plain folder, and so must give all of a table or fail.
    pub is_folder: bool,
}

pub(super) enum Part {
    Name(String),
    Wildcards(Pattern),
    /// `**`
    AnyFolders,
}

pub(super) fn has_wildcards(path: impl AsRef<Path>) -> bool {
    path.as_ref().to_string_lossy().contains(['*', '?', '['])
}

impl Glob {
    pub(super) fn parse(pattern: &Path) -> Result<Self> {
        let base: PathBuf = pattern.iter().take_while(|name| !has_wildcards(name)).collect();
        let mut names: Vec<_> =
            pattern.iter().skip(base.iter().count()).map(|it| it.to_string_lossy()).collect();
        names.dedup_by(|a, b| a == "**" && b == "**");
        if names.last().is_some_and(|name| name == "**") {
            names.push("*".into());
        }
        let part = |name: &str| match name {
            // Each `*/..` would multiply the folders to visit.
            ".." => Err(Error::invalid("a glob cannot have `..` after a wildcard")),
            "**" => Ok(Part::AnyFolders),
            _ if !has_wildcards(name) => Ok(Part::Name(name.to_owned())),
            _ => Pattern::new(name)
                .map(Part::Wildcards)
                .map_err(|error| Error::invalid(format!("{name:?} is not a glob: {error}"))),
        };
        Ok(Self {
            base,
            parts: names.iter().map(|name| part(name)).collect::<Result<_>>()?,
            is_folder: false,
        })
    }

    pub(super) fn folder(path: &Path) -> Self {
        let any_name = Part::Wildcards(Pattern::new("*").expect("it is a constant"));
        Self { base: path.to_owned(), parts: vec![Part::AnyFolders, any_name], is_folder: true }
    }

    /// Whether one part stands for this name.
    pub(super) fn fits(&self, part: &Part, name: &str) -> Result<bool> {
        if self.is_folder && LOGS.contains(&name) {
            return Err(Error::invalid(format!(
                "it has a {name} folder, so some of its files may hold deleted rows or unfinished ones; a glob reads them all the same"
            )));
        }
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let is_bookkeeping = BOOKKEEPING.contains(&stem) || LOGS.contains(&name);
        // In a folder, pyarrow and Spark skip every name that starts with `_`, but for a Hive key.
        let is_skipped = is_bookkeeping || (self.is_folder && name.starts_with('_') && !name.contains('='));
        Ok(match part {
            Part::Name(wanted) => wanted == name,
            Part::AnyFolders => !is_skipped && !name.starts_with('.'),
            Part::Wildcards(pattern) => {
                let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
                (!is_skipped || pattern.as_str().starts_with('_')) && pattern.matches_with(name, options)
            }
        })
    }

    /// Whether these parts stand for a path of these names.
    #[cfg(feature = "s3")]
    pub(super) fn matches(&self, parts: &[Part], names: &[&str]) -> Result<bool> {
        let (Some((part, later_parts)), Some((name, later_names))) =
            (parts.split_first(), names.split_first())
        else {
            return Ok(parts.is_empty() && names.is_empty());
        };
        Ok(match part {
            Part::AnyFolders => {
                self.matches(later_parts, names)?
                    || (self.fits(part, name)? && self.matches(parts, later_names)?)
            }
            _ => self.fits(part, name)? && self.matches(later_parts, later_names)?,
        })
    }
}
