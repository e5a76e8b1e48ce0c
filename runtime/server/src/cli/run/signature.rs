//! What `run` needs to know of a function, wherever it is.

use anabranch_core::Kind;
use anabranch_core::front_end::suggestion;
use anabranch_flight::{FunctionInfo, ParamInfo};
use anabranch_values::places;
use anyhow::{Context, anyhow};
use arrow::datatypes::Schema;

use crate::cli::terminal::printable;

pub(super) struct Signature {
    pub kind: Kind,
    /// There is at least one.
    pub overloads: Vec<FunctionInfo>,
}

impl Signature {
    pub(super) fn find(name: &str, functions: &[FunctionInfo]) -> anyhow::Result<Self> {
        let overloads: Vec<_> = functions.iter().filter(|function| function.name == name).cloned().collect();
        let names = functions.iter().map(|function| function.name.as_str());
        let first = overloads.first().ok_or_else(|| unknown("function", name, names))?;
        let kind =
            first.kind.with_context(|| format!("{name:?} is of a kind that this version cannot run"))?;
        Ok(Self { kind, overloads })
    }

    /// The parameter or setting of this name, in each overload that has one.
    pub(super) fn parameters(&self, name: &str) -> impl Iterator<Item = &ParamInfo> {
        let all = self.overloads.iter().flat_map(|overload| overload.params.iter().chain(&overload.settings));
        all.filter(move |parameter| parameter.name == name)
    }
}

pub(super) fn find_all(schema: &Schema, wanted: &[String]) -> anyhow::Result<Vec<usize>> {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let places = places(schema);
    let find = |name: &String| {
        let place = places.get(&**name).ok_or_else(|| unknown("column", name, names()))?;
        place.with_context(|| format!("more than one column is named {name:?}"))
    };
    wanted.iter().map(find).collect()
}

/// The error for a name that is none of `known`. It suggests the nearest, or else lists them.
pub(super) fn unknown<'a>(noun: &str, typed: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let mut known: Vec<_> = known.collect();
    known.dedup();
    let hint = match suggestion(typed, known.iter().copied()) {
        none if none.is_empty() => format!("; the {noun}s are: {}", listed(&known)),
        hint => hint,
    };
    anyhow!(printable(&format!("there is no {noun} `{typed}`{hint}")))
}

pub(super) fn listed(names: &[&str]) -> String {
    const MOST: usize = 30;
    match names.len() {
        0 => "none".to_owned(),
        1..=MOST => names.join(", "),
        all => format!("{} and {} more", names[..MOST].join(", "), all - MOST),
    }
}
