//! Filters and projections that a function could get wrong, each with the part of a plain run that it should give.

use anabranch_filter::{Expr, Filter, History, col};
use arrow::array::ArrayRef;
use arrow::compute::{filter_record_batch, sort_to_indices};

use super::outcome::Outcome;
use crate::call::Request;
use crate::{Call, Result, Value};

/// The most values of one column that are compared with.
const MOST_VALUES: usize = 24;

type Compare = fn(Expr, ArrayRef) -> Expr;

const COMPARISONS: [(&str, Compare); 6] =
    [("=", Expr::eq), ("<>", Expr::ne), ("<", Expr::lt), ("<=", Expr::le), (">", Expr::gt), (">=", Expr::ge)];

pub(super) struct Pushdown {
    pub(super) name: String,
    filter: Option<Expr>,
    column: Option<usize>,
}

impl Pushdown {
    /// Each column alone, each filter with all the columns, and one filter on each column without it.
    pub(super) fn all_for(plain: &Outcome, request: &Request) -> Vec<Self> {
        let (fields, mut all) = (plain.rows.schema_ref().fields(), Vec::new());
        let may_project = request.columns.is_none() && !request.parent_row && fields.len() > 1;
        for (place, field) in fields.iter().enumerate() {
            if request.parent_row && place + 1 == fields.len() {
                break;
            }
            let name = field.name();
            let alone =
                Self { name: format!("with only the column `{name}`"), filter: None, column: Some(place) };
            all.extend(may_project.then_some(alone));
            let filtered = |text, filter| Self {
                name: format!("under the filter {name} {text}"),
                filter: Some(filter),
                column: None,
            };
            all.push(filtered("IS NULL".into(), col(name).is_null()));
            all.push(filtered("IS NOT NULL".into(), col(name).is_not_null()));
            for value in telling_values(plain, place) {
                let compared = |(sign, compare): (_, fn(_, _) -> _)| {
                    filtered(format!("{sign} {value}"), compare(col(name), value.array().clone()))
                };
                all.extend(COMPARISONS.map(compared));
            }
            let name = format!("under a filter on `{name}`, without that column");
            let (filter, column) = (col(field.name()).is_not_null(), (place + 1) % fields.len());
            all.extend(may_project.then_some(Self { name, filter: Some(filter), column: Some(column) }));
        }
        all
    }

    pub(super) fn applied_to(&self, call: Call) -> Call {
        let call = self.column.iter().fold(call, |call, column| call.columns_at([*column]));
        let Some(expr) = self.filter.clone() else { return call };
        call.edit(|request| request.filter = Some(request.filter.take().unwrap_or_default().required(expr)))
    }

    /// It gives `None` for a filter that no caller could send, as on a type without an order.
    pub(super) fn expected(&self, plain: &Outcome) -> Result<Option<Outcome>> {
        let filter = self.filter.iter().cloned().fold(Filter::new(), Filter::required);
        let Ok(history) = History::bind(&filter, plain.rows.schema_ref()) else { return Ok(None) };
        let mask =
            history.predicates().evaluate(plain.rows.num_rows(), |index| plain.rows.columns().get(index))?;
        let (mut rows, mut parents) = (plain.rows.clone(), plain.parents.clone());
        if let Some(mask) = mask {
            rows = filter_record_batch(&rows, &mask)?;
            let mut is_kept = mask.iter();
            parents.retain(|_| is_kept.next() == Some(Some(true)));
        }
        let rows = self.column.map_or(Ok(rows.clone()), |column| rows.project(&[column]))?;
        Ok(Some(Outcome { rows, parents, edges: Vec::new() }))
    }
}

/// Pruning goes wrong at the bounds of what it skips: the least and greatest values, and the ends of batches.
fn telling_values(plain: &Outcome, place: usize) -> Vec<Value> {
    let column = plain.rows.column(place);
    let Ok(sorted) = sort_to_indices(column, None, None) else { return Vec::new() };
    let valid = &sorted.values()[column.logical_null_count()..];
    let extremes = [valid.first(), valid.last(), valid.get(valid.len() / 2)].into_iter().flatten();
    // An odd stride meets both ends of batches.
    let edges = plain.edges.iter().copied().step_by(plain.edges.len().div_ceil(MOST_VALUES) | 1);
    let mut values = Vec::new();
    for row in extremes.map(|row| *row as usize).chain(edges) {
        let value = Value::from_array(column.slice(row, 1)).ok();
        values.extend(value.filter(|value| !value.is_null() && !values.contains(value)));
    }
    values
}
