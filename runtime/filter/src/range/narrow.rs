//! Narrows a column's domain to the values for which an expression can have a given answer.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, StringArray};
use arrow::datatypes::{DataType, Schema};

use super::domain::{Domain, Interval};
use super::exact::{exactly, is_ordered};
use crate::Comparison::{self, *};
use crate::{Expression, FromValue, Function, Values};

/// The column in question.
pub(super) struct Column<'a> {
    pub(super) index: usize,
    pub(super) data_type: &'a DataType,
}

impl<'a> Column<'a> {
    /// The one column with this name, if its values have a plain order.
    pub(super) fn find(schema: &'a Schema, name: &str) -> Option<Self> {
        let mut matches = schema.fields().iter().enumerate().filter(|(_, field)| field.name() == name);
        let (index, field) = matches.next()?;
        let is_plain = field.extension_type_name().is_none() && is_ordered(field.data_type());
        (is_plain && matches.next().is_none()).then_some(Self { index, data_type: field.data_type() })
    }

    /// The part of the domain where every expression can be `answer`.
    pub(super) fn all<'e>(
        &self,
        expressions: impl IntoIterator<Item = &'e Expression>,
        answer: bool,
        domain: Domain,
    ) -> Domain {
        expressions.into_iter().fold(domain, |domain, expression| self.narrow(expression, answer, domain))
    }

    fn narrow(&self, expression: &Expression, answer: bool, domain: Domain) -> Domain {
        match (expression, answer) {
            (Expression::Not(input), _) => self.narrow(input, !answer, domain),
            (Expression::And(children), true) | (Expression::Or(children), false) => {
                self.all(children, answer, domain)
            }
            (Expression::And(children) | Expression::Or(children), _) => {
                let branches = children.iter().map(|child| self.narrow(child, answer, domain.clone()));
                branches.fold(Domain::EMPTY, Domain::hull)
            }
            _ => self.condition(expression, answer, domain.clone()).unwrap_or(domain),
        }
    }

    /// `None` if the condition says nothing of use about the column.
    fn condition(&self, expression: &Expression, answer: bool, domain: Domain) -> Option<Domain> {
        match expression {
            _ if self.is(expression) => {
                Some(compared(Eq, Arc::new(BooleanArray::from(vec![answer])), domain))
            }
            Expression::IsNull { input, negated } if self.is(input) => Some(match answer == *negated {
                true => domain.within(Interval::ALL),
                false => Domain { values: None, ..domain },
            }),
            Expression::Comparison { op, left, right } => {
                let (op, value) = match (&**left, &**right) {
                    (column, Expression::Literal(value)) if self.is(column) => (*op, value),
                    (Expression::Literal(value), column) if self.is(column) => (mirrored(*op), value),
                    _ => return None,
                };
                Some(compared(if answer { op } else { opposite(op) }, self.values(value)?, domain))
            }
            Expression::In { input, set, negated } if self.is(input) && answer != *negated => {
                let members = self.values(set)?;
                Some(Domain { values: domain.values.and_then(|values| values.around(&members)), null: false })
            }
            Expression::Call { function: Function::StartsWith, arguments } if answer => {
                match &arguments[..] {
                    [column, Expression::Literal(prefix)] if self.is(column) => {
                        Some(domain.within(self.starting_with(self.values(prefix)?)?))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn starting_with(&self, prefix: ArrayRef) -> Option<Interval> {
        let mut next = String::from_value(&prefix)?;
        let end = next.pop().and_then(|last| {
            next.push(char::from_u32(u32::from(last) + 1)?);
            exactly(&(Arc::new(StringArray::from(vec![next])) as _), self.data_type)
        });
        Some(Interval { lower: Included(prefix), upper: end.map_or(Unbounded, Excluded) })
    }

    pub(super) fn is(&self, expression: &Expression) -> bool {
        matches!(expression, Expression::Column { index, .. } if *index == self.index)
    }

    pub(super) fn values(&self, values: &Values) -> Option<ArrayRef> {
        values.field.extension_type_name().is_none().then(|| exactly(&values.array, self.data_type))?
    }
}

/// The part of the domain where `column op value` is true.
fn compared(op: Comparison, value: ArrayRef, domain: Domain) -> Domain {
    let between = |lower, upper| domain.clone().within(Interval { lower, upper });
    let unequal =
        || between(Unbounded, Excluded(value.clone())).hull(between(Excluded(value.clone()), Unbounded));
    match (op, value.is_null(0)) {
        (DistinctFrom, true) => between(Unbounded, Unbounded),
        (NotDistinctFrom, true) => Domain { values: None, ..domain },
        (_, true) => Domain::EMPTY,
        (Eq | NotDistinctFrom, _) => between(Included(value.clone()), Included(value)),
        (Ne, _) => unequal(),
        (DistinctFrom, _) => Domain { null: domain.null, ..unequal() },
        (Lt, _) => between(Unbounded, Excluded(value)),
        (Le, _) => between(Unbounded, Included(value)),
        (Gt, _) => between(Excluded(value), Unbounded),
        (Ge, _) => between(Included(value), Unbounded),
    }
}

/// The comparison that gives the same answers with its operands swapped.
fn mirrored(op: Comparison) -> Comparison {
    match op {
        Lt => Gt,
        Le => Ge,
        Gt => Lt,
        Ge => Le,
        symmetric => symmetric,
    }
}

/// The comparison that is true where this one is false.
fn opposite(op: Comparison) -> Comparison {
    match op {
        Eq => Ne,
        Ne => Eq,
        Lt => Ge,
        Le => Gt,
        Gt => Le,
        Ge => Lt,
        DistinctFrom => NotDistinctFrom,
        NotDistinctFrom => DistinctFrom,
    }
}
