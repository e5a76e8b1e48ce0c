//! The bound tree, and its evaluation.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{and_kleene, is_null, not, or_kleene};
use arrow::datatypes::FieldRef;

use super::functions::{self, Labels};
use super::set::Set;
use super::types::Type;
use super::value::{self, Kernel, Value};
use super::{arithmetic, cast, decode};
use crate::error::{Error, Result};
use crate::expression::Comparison;

/// Columns and their fields come in any Arrow layout. Every other node takes and gives decoded values.
#[derive(Debug)]
pub(super) enum Node {
    Column(usize, FieldRef),
    Field(Box<Node>, usize),
    Decode(Box<Node>, Type),
    Constant(ArrayRef),
    Convert {
        input: Box<Node>,
        from: Type,
        to: Type,
    },
    Rank(Box<Node>, Arc<Labels>),
    Compare(Comparison, Box<[Node; 2]>),
    /// A run of conditions, any of which decides the outcome by having this value: FALSE for AND, TRUE for OR.
    Junction {
        decisive: bool,
        children: Vec<Node>,
    },
    Not(Box<Node>),
    IsNull(Box<Node>),
    In(Box<Node>, Set),
    Arithmetic(Kernel<ArrayRef>, Box<[Node; 2]>, Type),
    Negate(Box<Node>),
    MatchText(Kernel<BooleanArray>, Box<[Node; 2]>),
    ListContains {
        operands: Box<[Node; 2]>,
        item: Type,
        common: Type,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub(super) rows: usize,
    pub(super) column: &'a dyn Fn(usize) -> Option<ArrayRef>,
    /// The rows that an earlier condition has settled, on which nothing may fail.
    pub(super) decided: Option<&'a BooleanBuffer>,
}

impl Node {
    /// Evaluates a predicate. As in a WHERE clause, `n < 100 AND n::TINYINT = 7` does not fail on a large `n`.
    pub(super) fn select(&self, batch: Batch<'_>) -> Result<BooleanArray> {
        match self {
            Self::Junction { decisive, children } => join(*decisive, children, batch, |child, so_far| {
                let settled = if *decisive { so_far.values().clone() } else { !so_far.values() };
                let settled = so_far.nulls().map_or(settled.clone(), |known| &settled & known.inner());
                let decided = batch.decided.map_or(settled.clone(), |earlier| &settled | earlier);
                child.select(Batch { decided: Some(&decided), ..batch })
            }),
            _ => self.condition(batch),
        }
    }

    fn condition(&self, batch: Batch<'_>) -> Result<BooleanArray> {
        let value = self.evaluate(batch)?;
        let outcome = value.array.as_boolean();
        Ok(match value.constant {
            false => outcome.clone(),
            true if outcome.is_null(0) => BooleanArray::new_null(batch.rows),
            true => filled(outcome.value(0), batch.rows),
        })
    }

    fn evaluate(&self, batch: Batch<'_>) -> Result<Value> {
        let both =
            |[left, right]: &[Node; 2]| Ok::<_, Error>((left.evaluate(batch)?, right.evaluate(batch)?));
        match self {
            Self::Column(index, field) => column(batch, *index, field),
            Self::Field(input, index) => input.evaluate(batch)?.map(|parent| decode::field(parent, *index)),
            Self::Decode(input, of) => input.evaluate(batch)?.map(|array| decode::decode(array, of)),
            Self::Constant(array) => Ok(Value::constant(array.clone())),
            Self::Convert { input, from, to } => {
                input.undecided(batch)?.map(|array| cast::convert(array, from, to))
            }
            Self::Rank(input, labels) => input.undecided(batch)?.map(|array| labels.places(array)),
            Self::Compare(op, operands) => {
                both(operands).and_then(|(left, right)| value::compare(*op, left, right))
            }
            Self::Junction { decisive, children } => {
                let outcome = join(*decisive, children, batch, |child, _| child.condition(batch))?;
                Ok(Value { array: Arc::new(outcome), constant: false })
            }
            Self::Not(input) => input.evaluate(batch)?.map(|array| Ok(Arc::new(not(array.as_boolean())?))),
            Self::IsNull(input) => input.evaluate(batch)?.map(|array| Ok(Arc::new(is_null(array)?))),
            Self::In(input, set) => input.evaluate(batch)?.map(|array| Ok(Arc::new(set.contains(array)?))),
            Self::Arithmetic(kernel, operands, result) => {
                let (left, right) = (operands[0].undecided(batch)?, operands[1].undecided(batch)?);
                Ok(Value {
                    array: arithmetic::apply(*kernel, &left, &right, result)?,
                    constant: left.constant && right.constant,
                })
            }
            Self::Negate(input) => input.undecided(batch)?.map(arithmetic::negate),
            Self::MatchText(kernel, operands) => {
                both(operands).and_then(|(text, needle)| functions::match_text(*kernel, text, needle))
            }
            Self::ListContains { operands, item, common } => {
                both(operands).and_then(|(list, value)| functions::list_contains(&list, &value, item, common))
            }
        }
    }

    /// Evaluates the operand of something that can fail, with NULL in the rows that no longer matter.
    fn undecided(&self, batch: Batch<'_>) -> Result<Value> {
        let value = self.evaluate(batch)?;
        let open = match batch.decided.map(|decided| (decided, decided.count_set_bits())) {
            None | Some((_, 0)) => return Ok(value),
            Some((_, count)) if value.constant && count < batch.rows => return Ok(value),
            Some(_) if value.constant => NullBuffer::new_null(1),
            Some((decided, _)) => NullBuffer::new(!decided),
        };
        value.map(|array| decode::with_nulls(array, &open))
    }
}

fn column(batch: Batch<'_>, index: usize, field: &FieldRef) -> Result<Value> {
    let array = (batch.column)(index).ok_or_else(|| Error::missing_column(field.name()))?;
    let (found, bound) = (array.data_type(), field.data_type());
    // The names and nullability of nested fields may differ.
    let fits = found == bound || found.is_nested() && Type::of_storage(found) == Type::of_storage(bound);
    if !fits || array.len() != batch.rows {
        let (name, len, rows) = (field.name(), array.len(), batch.rows);
        return Err(Error::evaluation(format!(
            "the column {name:?} has {len} rows of {found}, not {rows} of {bound}"
        )));
    }
    Ok(Value { array, constant: false })
}

fn join(
    decisive: bool,
    children: &[Node],
    batch: Batch<'_>,
    evaluate: impl Fn(&Node, &BooleanArray) -> Result<BooleanArray>,
) -> Result<BooleanArray> {
    let kernel = if decisive { or_kleene } else { and_kleene };
    children.iter().try_fold(filled(!decisive, batch.rows), |so_far, child| {
        Ok(kernel(&so_far, &evaluate(child, &so_far)?)?)
    })
}

fn filled(value: bool, rows: usize) -> BooleanArray {
    BooleanArray::new(if value { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }, None)
}
