//! SQL has one list of arguments. A call has columns, positional constants and named ones.

use std::sync::Arc;

use anabranch_core::{Call, Value};
use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;

use crate::error::external;
use crate::overload::{Overload, Param};
use crate::source::Callee;

/// The arguments of a call in SQL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Arguments(Vec<Argument>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Argument {
    /// It is named for its place, since DataFusion's names change as it plans, and may repeat.
    field: FieldRef,
    role: Role,
    /// That of a constant, unless DataFusion has yet to show it.
    value: Option<ScalarValue>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Role {
    Column,
    Constant {
        declared: Option<DataType>,
        /// A call has its columns apart from its constants. So where overloads differ in how the two interleave, only a
        /// name keeps the runtime from binding another one, with the arguments swapped.
        name: Option<String>,
    },
    /// A last struct, which holds the named constants, since DataFusion passes none by name.
    Named,
}

impl Arguments {
    /// The ways to read these arguments, of which there is at least one. Overloads seldom make it more.
    pub(crate) fn readings(
        callee: &Callee,
        fields: &[FieldRef],
        values: &[Option<&ScalarValue>],
    ) -> Result<Vec<Self>> {
        let mut readings = Vec::<Self>::new();
        let all = Vec::from_iter(callee.overloads().iter().filter_map(|overload| roles(overload, fields)));
        for roles in &all {
            let is_mistakable = all.iter().any(|other| is_interleaved_otherwise(roles, other));
            let roles = roles.iter().cloned().map(|role| match role {
                Role::Constant { declared, .. } if !is_mistakable => Role::Constant { declared, name: None },
                role => role,
            });
            let argument = |(at, role): (usize, Role)| {
                let value = values.get(at).and_then(|it| it.filter(|_| role != Role::Column).cloned());
                let field = fields[at].as_ref().clone().with_name(format!("argument_{}", at + 1));
                Argument { field: Arc::new(field.with_nullable(true)), role, value }
            };
            let reading = Self(roles.enumerate().map(argument).collect());
            if is_mistakable || readings.iter().all(|other| other.columns().ne(reading.columns())) {
                readings.push(reading);
            }
        }
        if readings.is_empty() {
            let signatures = Vec::from_iter(callee.overloads().iter().map(|it| it.signature.as_str()));
            let (count, signatures) = (fields.len(), signatures.join(" or "));
            return plan_err!(
                "{count} arguments do not fit {signatures}. Named ones go in a last struct, as {{name: value}}"
            );
        }
        readings.sort_by_key(|it| (it.has_unlikely_constant(), it.unknown().is_some(), it.columns().count()));
        Ok(readings)
    }

    fn has_unlikely_constant(&self) -> bool {
        self.0.iter().any(|Argument { field, role, .. }| match role {
            Role::Constant { declared: Some(declared), .. } => {
                declared.is_numeric() != field.data_type().is_numeric()
            }
            _ => false,
        })
    }

    /// Whether `fields` and `values` are those that it was read from, for all that a bind can tell.
    pub(crate) fn is_reading_of(&self, fields: &[FieldRef], values: &[Option<&ScalarValue>]) -> bool {
        let is_same = |(ours, (field, value)): (&Argument, (&FieldRef, &Option<&ScalarValue>))| {
            (ours.field.data_type(), ours.field.metadata()) == (field.data_type(), field.metadata())
                && (ours.role == Role::Column || ours.value.as_ref() == *value)
        };
        self.0.len() == fields.len() && self.0.iter().zip(fields.iter().zip(values)).all(is_same)
    }

    /// The places of the columns.
    pub(crate) fn columns(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&at| self.0[at].role == Role::Column)
    }

    /// The place of the first constant whose value is not known.
    pub(crate) fn unknown(&self) -> Option<usize> {
        self.0.iter().position(|it| it.role != Role::Column && it.value.is_none())
    }

    /// The same without the constants that are not known.
    pub(crate) fn known(&self) -> Self {
        Self(self.0.iter().filter(|it| it.role == Role::Column || it.value.is_some()).cloned().collect())
    }

    /// The same with 1, or else an empty value, for each positional constant that is not known.
    pub(crate) fn with_stand_ins(&self) -> Self {
        let mut arguments = self.clone();
        for Argument { field, role, value } in &mut arguments.0 {
            if let (Role::Constant { declared, .. }, None) = (&role, &value) {
                let data_type = declared.as_ref().unwrap_or(field.data_type());
                *value =
                    ScalarValue::new_one(data_type).or_else(|_| ScalarValue::new_default(data_type)).ok();
            }
        }
        arguments.known()
    }

    pub(crate) fn call(&self, callee: &Callee) -> Result<Call> {
        let value = |array| Value::from_array(array).map_err(external);
        let mut call = Call::new(callee.name());
        for (at, argument) in self.0.iter().enumerate().filter(|(_, it)| it.role != Role::Column) {
            let not_constant =
                || plan_datafusion_err!("argument {} of `{}` must be a constant", at + 1, callee.name());
            match (&argument.role, argument.value.as_ref().ok_or_else(not_constant)?) {
                (Role::Named, ScalarValue::Struct(named)) if named.is_valid(0) => {
                    for (field, column) in named.fields().iter().zip(named.columns()) {
                        call = call.arg(field.name(), value(column.clone())?);
                    }
                }
                (Role::Constant { name: Some(name), .. }, constant) => {
                    call = call.arg(name, value(constant.to_array()?)?)
                }
                (_, constant) => call = call.positional(value(constant.to_array()?)?),
            }
        }
        Ok(callee.address(call))
    }

    pub(crate) fn input_schema(&self) -> SchemaRef {
        Arc::new(Schema::new(Fields::from_iter(self.columns().map(|at| self.0[at].field.clone()))))
    }
}

fn is_interleaved_otherwise(roles: &[Role], other: &[Role]) -> bool {
    let columns = |roles: &[Role]| Vec::from_iter((0..roles.len()).filter(|&at| roles[at] == Role::Column));
    columns(roles).len() == columns(other).len() && columns(roles) != columns(other)
}

/// What each argument would be to this overload, if their number fits it.
fn roles(overload: &Overload, fields: &[FieldRef]) -> Option<Vec<Role>> {
    let positional = Vec::from_iter(overload.params.iter().filter(|param| !param.is_named));
    let repeated = positional.iter().position(|param| param.is_varargs);
    let least = positional.iter().filter(|param| !param.has_default && !param.is_varargs).count();
    let is_constant = |name: &str| overload.params.iter().any(|param| !param.is_column && param.name == name);
    let has_named = match fields.last().map(|last| last.data_type()) {
        Some(DataType::Struct(_)) if repeated.is_none() && fields.len() > positional.len() => true,
        Some(DataType::Struct(named)) => {
            fields.len() > least && named.iter().all(|it| is_constant(it.name()))
        }
        _ => false,
    };
    let count = fields.len() - usize::from(has_named);
    if count < least || (repeated.is_none() && count > positional.len()) {
        return None;
    }
    let role = |param: &Param| match param.is_column {
        true => Role::Column,
        false => Role::Constant { declared: param.data_type.clone(), name: Some(param.name.clone()) },
    };
    let repeats = (count + 1).saturating_sub(positional.len());
    let times = |param: &Param| if param.is_varargs { repeats } else { 1 };
    let roles = positional.iter().flat_map(|param| vec![role(param); times(param)]).take(count);
    Some(roles.chain(has_named.then_some(Role::Named)).collect())
}
