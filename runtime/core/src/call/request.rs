//! The part of a call that a durable execution stores: all of it but the secrets.

use std::sync::Arc;

use anabranch_filter::Filter;
use arrow::datatypes::Schema;

use crate::batch::{find_column, places};
use crate::error::{list, suggestion};
use crate::{At, CopyFile, Error, Function, Kind, OrderBy, Result, Sample, Value};

/// What a [`Call`](crate::Call) asks for, for a client that sends it on. Its methods explain the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is the `Call` method of the same name")]
pub struct Request {
    pub function: String,
    /// Each has its name, unless it is positional.
    pub arguments: Vec<(Option<String>, Value)>,
    pub settings: Vec<(String, Value)>,
    pub columns: Option<Columns>,
    pub filter: Option<Filter>,
    pub group_by: Vec<String>,
    pub order_by: Option<OrderBy>,
    pub sample: Option<Sample>,
    pub at: Option<At>,
    pub copy: Option<CopyFile>,
    pub parent_row: bool,
    pub max_workers: Option<usize>,
    pub paging: Paging,
}

/// The output columns that a caller wants, in its order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Columns {
    /// By name.
    Named(Vec<String>),
    /// By their places in the output schema.
    At(Vec<usize>),
}

/// How a caller gets an answer that comes in pages, or a scan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Paging {
    /// Each page follows the last one unasked.
    #[default]
    Push,
    /// Each further page, and each batch of a scan, is asked for with [`Input::Resume`](crate::Input::Resume).
    OnRequest,
    /// Each input batch gets exactly one reply, with its pages joined. A scan is read as on request.
    Joined,
}

impl Request {
    /// Refuses what the function cannot honour, because ignoring it would give other rows than were asked for.
    pub(crate) fn check_against(&self, function: &Function) -> Result<()> {
        let (kind, metadata) = (function.kind(), function.metadata());
        let is_its_copy = |copy: &CopyFile| {
            // DuckDB puts the catalog's alias in front.
            copy.format.rsplit('.').next() == metadata.copy_format.as_deref()
                && copy.expected_schema.is_some() == (kind == Kind::Table)
        };
        let rules = [
            (self.parent_row && kind != Kind::RowTransform, "only a row transform has parent rows"),
            (
                !self.group_by.is_empty() && kind != Kind::Aggregate,
                "only an aggregate takes columns to group by",
            ),
            (
                self.filter.is_some() && kind == Kind::Scalar,
                "a scalar answers row for row, and so takes no filters",
            ),
            (
                self.sample.is_some_and(|sample| !(0.0..=100.0).contains(&sample.percentage)),
                "a sample is from 0 to 100 percent",
            ),
            (self.sample.is_some() && !metadata.sampling, "it cannot take a sample"),
            (self.at.is_some() && !metadata.time_travel, "it has no history to travel in"),
            (
                self.copy.as_ref().is_some_and(|copy| !is_its_copy(copy)),
                "it is not this COPY format in this direction",
            ),
        ];
        rules.iter().find(|(broken, _)| *broken).map_or(Ok(()), |(_, rule)| Err(Error::invalid(rule)))
    }
}

impl Columns {
    pub(crate) fn resolve(&self, schema: &Schema) -> Result<Arc<[usize]>> {
        let width = schema.fields().len();
        let within = |&index: &usize| match index < width {
            true => Ok(index),
            false => Err(Error::invalid(format!("its output has no column {index}, among its {width}"))),
        };
        match self {
            Self::Named(names) => {
                let places = places(schema);
                let place = |name: &String| places.get(&**name).copied().flatten();
                names
                    .iter()
                    .map(|name| place(name).map_or_else(|| find_output_column(schema, name), Ok))
                    .collect()
            }
            Self::At(indices) => indices.iter().map(within).collect(),
        }
    }
}

fn find_output_column(schema: &Schema, name: &str) -> Result<usize> {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    if names().any(|known| known == name) {
        return find_column(schema, name);
    }
    let hint = match suggestion(name, names()) {
        none if none.is_empty() => format!("; it has ({})", list(names())),
        closest => closest,
    };
    Err(Error::invalid(format!("its output has no column `{name}`{hint}")))
}
