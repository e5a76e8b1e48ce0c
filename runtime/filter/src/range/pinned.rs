//! Whether the predicates hold a column down at all, and to which values.

use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt64Array};
use arrow::compute::{cast, concat, filter, partition, sort, take};
use arrow::datatypes::DataType::{FixedSizeList, LargeList, List, Struct};
use arrow::datatypes::Fields;

use super::narrow::Column;
use super::{ColumnRange, exactly};
use crate::Comparison::{DistinctFrom, Eq, Ne};
use crate::{Expression, Function, Predicates, Values};

/// A range of up to this many integers counts as a list of them, because DuckDB sends `IN (1, 2, 3)` as a range.
const LONGEST_RANGE: i64 = 1024;

impl Predicates {
    /// The only values that this column can have in rows that pass: sorted, each once, none of them NULL, and of the
    /// column's type. It is `None` unless the predicates list them, as `=`, `IN` and a range of up to 1,024 integers do.
    ///
    /// ```
    /// # mod anabranch { pub use anabranch_filter as filter; }
    /// use anabranch::filter::col;
    /// # use arrow::array::Int64Array;
    /// # use arrow::datatypes::{DataType, Field, Schema};
    ///
    /// let filter = col("n").is_in([7, 5, 7, 250]).and(col("n").lt(100));
    /// # let schema = Schema::new(vec![Field::new("n", DataType::Int64, true)]);
    /// # let history = anabranch_filter::History::bind(&filter.into(), &schema)?;
    /// # let predicates = history.predicates();
    /// assert_eq!(*predicates.values("n").unwrap(), Int64Array::from(vec![5, 7]));
    /// # Ok::<(), anabranch_filter::Error>(())
    /// ```
    pub fn values(&self, column: &str) -> Option<ArrayRef> {
        let (name, column) = (column, Column::find(self.schema()?, column)?);
        let sorted = sort(&column.fewest(self.applied()).or_else(|| self.counted(name))?, None).ok()?;
        let runs = partition(std::slice::from_ref(&sorted)).ok()?.ranges();
        let firsts = runs.iter().map(|run| run.start).filter(|&first| sorted.is_valid(first));
        let values = take(&sorted, &UInt64Array::from_iter_values(firsts.map(|it| it as u64)), None).ok()?;
        match self.could_keep(values.len(), |index| (index == column.index).then_some(&values)) {
            Some(kept) => filter(&values, &kept).ok(),
            None => Some(values),
        }
    }

    fn counted(&self, column: &str) -> Option<ArrayRef> {
        let (domain, data_type) = self.narrow(column, &ColumnRange::new())?;
        let (Included(low) | Excluded(low), Included(high) | Excluded(high)) = self.bounds::<i64>(column)
        else {
            return None;
        };
        let is_list = data_type.is_integer() && !domain.null && high.checked_sub(low)? < LONGEST_RANGE;
        is_list.then(|| exactly(&(Arc::new(Int64Array::from_iter_values(low..=high)) as _), data_type))?
    }

    /// Whether each row that passes has met a test of one of these paths against constants: `=`, `<`, `>`, `IN`, a
    /// prefix or `IS NULL`. A test of a whole struct counts for its fields.
    #[doc(hidden)]
    pub fn restricts(&self, paths: &[String]) -> bool {
        let Some(schema) = self.schema() else { return false };
        let paths = Vec::from_iter(paths.iter().filter_map(|path| find_path(schema.fields(), path)));
        self.applied().any(|expression| restricts(expression, &paths))
    }
}

/// The places of a column and of the fields within it that a path such as `s.a` names.
#[doc(hidden)]
pub fn find_path(fields: &Fields, path: &str) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(place, field)| {
        match (path.strip_prefix(field.name())?, field.data_type()) {
            ("", _) => Some(vec![place]),
            (rest, Struct(inner)) => Some([vec![place], find_path(inner, rest.strip_prefix('.')?)?].concat()),
            _ => None,
        }
    })
}

fn restricts(expression: &Expression, paths: &[Vec<usize>]) -> bool {
    let is_among =
        |input| path_of(input).is_some_and(|tested| paths.iter().any(|it| it.starts_with(&tested)));
    match expression {
        Expression::And(children) => children.iter().any(|child| restricts(child, paths)),
        Expression::Or(children) => children.iter().all(|child| restricts(child, paths)),
        Expression::Not(input) => matches!(**input, Expression::Column { .. }) && is_among(input),
        Expression::Comparison { op: Ne | DistinctFrom, .. } => false,
        Expression::Comparison { left, right, .. } => match (&**left, &**right) {
            (input, Expression::Literal(_)) | (Expression::Literal(_), input) => is_among(input),
            _ => false,
        },
        Expression::In { input, negated, .. } | Expression::IsNull { input, negated } => {
            !negated && is_among(input)
        }
        Expression::Call { function: Function::StartsWith, arguments } => {
            matches!(&arguments[..], [input, Expression::Literal(_)] if is_among(input))
        }
        other => is_among(searched(other).map_or(other, |(input, _)| input)),
    }
}

/// What is sought in a constant list, and its items. DuckDB sends `IN ?` and `IN [1, 2]` as such a search.
fn searched(expression: &Expression) -> Option<(&Expression, Values)> {
    let Expression::Call { function: Function::ListContains, arguments } = expression else { return None };
    let [Expression::Literal(list), input] = &arguments[..] else { return None };
    let (List(item) | LargeList(item) | FixedSizeList(item, _)) = list.array.data_type() else { return None };
    let array = cast(&list.array, &LargeList(item.clone())).ok()?.as_list::<i64>().value(0);
    Some((input, Values { field: item.clone(), array }))
}

fn path_of(expression: &Expression) -> Option<Vec<usize>> {
    match expression {
        Expression::Column { index, .. } => Some(vec![*index]),
        Expression::Field { input, index, .. } => Some([path_of(input)?, vec![*index]].concat()),
        _ => None,
    }
}

impl Column<'_> {
    /// The shortest list that any of these conditions gives, all of which must hold.
    fn fewest<'e>(&self, expressions: impl IntoIterator<Item = &'e Expression>) -> Option<ArrayRef> {
        expressions.into_iter().filter_map(|it| self.listed(it)).min_by_key(|values| values.len())
    }

    fn listed(&self, expression: &Expression) -> Option<ArrayRef> {
        match expression {
            Expression::And(children) => self.fewest(children),
            Expression::Or(children) => {
                let lists = children.iter().map(|child| self.listed(child)).collect::<Option<Vec<_>>>()?;
                concat(&Vec::from_iter(lists.iter().map(AsRef::as_ref))).ok()
            }
            Expression::In { input, set, negated: false } if self.is(input) => self.values(set),
            Expression::Comparison { op: Eq, left, right } => match (&**left, &**right) {
                (input, Expression::Literal(value)) | (Expression::Literal(value), input)
                    if self.is(input) =>
                {
                    self.values(value)
                }
                _ => None,
            },
            other => self.values(&searched(other).filter(|(input, _)| self.is(input))?.1),
        }
    }
}
