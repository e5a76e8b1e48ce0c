//! The predicates in force, and the rows that they keep.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};

use crate::eval::Program;
use crate::wire::{Entry, quoted};
use crate::{Error, ErrorKind, Expression, Result};

/// One condition that rows must meet. It displays as SQL-like text.
#[derive(Debug)]
pub struct Predicate {
    id: String,
    revision: u64,
    required: bool,
    expression: Expression,
    /// What is applied: the whole expression, or as much of an advisory one as can be exact.
    parts: Vec<(Expression, Program)>,
    columns: BTreeSet<usize>,
}

impl Predicate {
    pub(crate) fn bind(entry: &Entry, expression: Expression, schema: &Schema) -> Result<Self> {
        let bind = |part: &Expression| Program::bind(part, schema).map(|program| (part.clone(), program));
        let parts = match bind(&expression) {
            // Each branch of an AND keeps every row that the whole keeps. That is not so of any other node.
            Err(error) if !entry.required && error.kind() == ErrorKind::Unsupported => branches(&expression)
                .into_iter()
                .map(bind)
                .filter(|part| !part.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported))
                .collect::<Result<_>>()?,
            whole => vec![whole?],
        };
        let mut columns = BTreeSet::new();
        parts.iter().for_each(|(part, _)| add_columns(part, &mut columns));
        let Entry { revision, required, .. } = *entry;
        Ok(Self { id: entry.id.clone(), revision, required, expression, parts, columns })
    }

    /// The name by which deltas refer to it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The revision that set it. A snapshot's predicates have revision 0.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Whether the caller relies on it. If not, it is advisory: the caller checks the rows again.
    pub fn is_required(&self) -> bool {
        self.required
    }

    /// The condition as it was sent, even if it is advisory and only part of it can be applied.
    pub fn expression(&self) -> &Expression {
        &self.expression
    }
}

/// The conditions that an expression joins with AND, however those are nested.
fn branches(expression: &Expression) -> Vec<&Expression> {
    match expression {
        Expression::And(children) => children.iter().flat_map(branches).collect(),
        _ => vec![expression],
    }
}

fn add_columns(expression: &Expression, columns: &mut BTreeSet<usize>) {
    if let Expression::Column { index, .. } = expression {
        columns.insert(*index);
    }
    expression.children().into_iter().for_each(|child| add_columns(child, columns));
}

/// Names the predicate that an error is about.
pub(crate) fn blame(id: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.within(format_args!("predicate {}", quoted(id)))
}

/// The predicates in force at one moment. A row stays if all of them are true of it.
///
/// It is cheap to clone, and the default has no predicates. It displays as SQL-like text.
#[derive(Clone, Debug, Default)]
pub struct Predicates(Option<Arc<InForce>>);

#[derive(Debug)]
struct InForce {
    schema: SchemaRef,
    predicates: Vec<Arc<Predicate>>,
}

impl Predicates {
    pub(crate) fn new(schema: &SchemaRef, predicates: Vec<Arc<Predicate>>) -> Self {
        Self((!predicates.is_empty()).then(|| Arc::new(InForce { schema: schema.clone(), predicates })))
    }

    /// Whether there are no predicates.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The predicates, oldest first. One that is replaced keeps its place.
    pub fn iter(&self) -> impl Iterator<Item = &Predicate> {
        self.0.iter().flat_map(|in_force| &in_force.predicates).map(Arc::as_ref)
    }

    /// Whether [`evaluate`](Self::evaluate) reads this column of the bind schema.
    pub fn uses_column(&self, index: usize) -> bool {
        self.iter().any(|predicate| predicate.columns.contains(&index))
    }

    /// Which of a batch's rows stay: a mask with no nulls, or `None` if all do.
    ///
    /// `column` gives the batch's columns by their index in the bind schema. A required predicate that fails on
    /// the data or lacks a column is an error. An advisory one is then skipped for this batch.
    pub fn evaluate<'a>(
        &self,
        rows: usize,
        column: impl Fn(usize) -> Option<&'a ArrayRef>,
    ) -> Result<Option<BooleanArray>> {
        self.kept(rows, column, true)
    }

    /// Which rows could stay, for a caller that knows only some of their columns. `None` is all of them.
    #[doc(hidden)]
    pub fn could_keep<'a>(
        &self,
        rows: usize,
        column: impl Fn(usize) -> Option<&'a ArrayRef>,
    ) -> Option<BooleanArray> {
        self.kept(rows, column, false).ok().flatten()
    }

    fn kept<'a>(
        &self,
        rows: usize,
        column: impl Fn(usize) -> Option<&'a ArrayRef>,
        is_final: bool,
    ) -> Result<Option<BooleanArray>> {
        let mut kept: Option<BooleanBuffer> = None;
        for predicate in self.iter() {
            for (_, program) in &predicate.parts {
                let passed = match program.evaluate(rows, &column) {
                    Ok(answers) => true_rows(&answers),
                    Err(error) if predicate.required && is_final => return Err(blame(&predicate.id)(error)),
                    Err(_) => continue,
                };
                kept = Some(kept.map(|kept| &kept & &passed).unwrap_or(passed));
            }
        }
        Ok(kept.filter(|kept| kept.count_set_bits() < rows).map(BooleanArray::from))
    }

    pub(crate) fn schema(&self) -> Option<&Schema> {
        self.0.as_ref().map(|in_force| in_force.schema.as_ref())
    }

    /// The expressions that are applied.
    pub(crate) fn applied(&self) -> impl Iterator<Item = &Expression> {
        self.iter().flat_map(|predicate| &predicate.parts).map(|(expression, _)| expression)
    }
}

fn true_rows(answers: &BooleanArray) -> BooleanBuffer {
    match answers.nulls() {
        Some(valid) => answers.values() & valid.inner(),
        None => answers.values().clone(),
    }
}
