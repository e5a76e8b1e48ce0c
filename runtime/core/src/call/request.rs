//! The part of a call that a durable execution stores: all of it but the secrets.

use std::sync::Arc;
use std::time::Duration;

use anabranch_filter::Filter;
use arrow::datatypes::Schema;

use super::{Attach, AttachOptions, TableName, TableTerms};
use crate::batch::{find_column, places};
use crate::error::{list, suggestion};
use crate::{At, CopyFile, Error, MaxErrors, OnError, OrderBy, Result, Sample, Value};

/// What a [`Call`](crate::Call) asks for, for a front end that looks at it or sends it on.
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
    pub deadline: Option<Duration>,
    pub job: Option<String>,
    pub on_error: OnError,
    pub max_errors: Option<MaxErrors>,
    /// Whether replies without rows tell the [counts](crate::Reply::counts) while a batch is being answered.
    pub progress: bool,
    /// Whether its reader would drop a reply without rows, which then need not be sent.
    pub(crate) rows_only: bool,
    pub attach: Option<Attach>,
    pub table: Option<TableName>,
    /// What `attach` becomes when the call is [resolved](crate::front_end::resolve).
    pub(crate) attach_options: AttachOptions,
    /// What `table` becomes, beside the function and its arguments.
    pub(crate) terms: Option<TableTerms>,
}

impl Request {
    /// Whether it is the scan of a table, resolved or not.
    pub fn reads_table(&self) -> bool {
        self.table.is_some() || self.terms.is_some()
    }

    pub(crate) fn is_resolved(&self) -> bool {
        self.attach.is_none() && self.table.is_none()
    }

    /// Whether each row needs an answer of its own, to record or to fail alone.
    pub(crate) fn is_by_row(&self) -> bool {
        self.job.is_some() || self.on_error != OnError::Fail
    }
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
