//! What a worker says of each of its functions, and the [`Function`] that this declares.

use std::num::NonZero;
use std::time::Duration;

use anabranch_core::{
    Declaration, Dynamic, Function, Kind, Param, Result, SecretLookup, SecretType, Stability,
};
use anabranch_values::values_of;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use serde::Deserialize;

use crate::row::{Place, data_type, value};

type Declare = fn(Function) -> Function;

#[derive(Deserialize)]
pub(crate) struct Description {
    pub(crate) name: String,
    #[serde(with = "KindName")]
    pub(crate) kind: Kind,
    description: String,
    parameters: Vec<Parameter>,
    pub(crate) secrets: Vec<WantedSecret>,
    pub(crate) facts: Vec<WantedFact>,
    pub(crate) takes_predicates: bool,
    returns: Option<Place>,
    schema: Option<Place>,
    /// Whether its output's schema comes from its own code.
    pub(crate) binds: bool,
    pub(crate) has_set_up: bool,
    has_resume: bool,
    has_finalize: bool,
    takes_nulls: bool,
    pub(crate) max_workers: Option<usize>,
    input_rows_per_call: Option<usize>,
    rows_at_once: Option<NonZero<u32>>,
    deadline: Option<f64>,
    state_version: Option<u32>,
    volatile: Option<bool>,
    deterministic: Option<bool>,
    effects: Option<bool>,
    restarts: Option<bool>,
}

#[derive(Deserialize)]
#[serde(remote = "Kind", rename_all = "snake_case")]
enum KindName {
    Scalar,
    RowTransform,
    Table,
    TableInOut,
    Buffering,
    Aggregate,
}

#[derive(Deserialize)]
pub(crate) struct Parameter {
    name: String,
    role: Role,
    doc: String,
    data_type: Option<Place>,
    accepts: Option<Accepts>,
    is_optional: bool,
    is_named: bool,
    is_varargs: bool,
    default: Option<Place>,
    choices: Vec<Place>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    Column,
    Constant,
    Setting,
}

/// The types that one class of Python's stands for. Command lines have such values only as text.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Accepts {
    Timestamp,
    Duration,
    Decimal,
}

#[derive(Deserialize)]
pub(crate) struct WantedSecret {
    pub(crate) parameter: String,
    pub(crate) is_optional: bool,
    name: String,
    keys: Vec<String>,
}

/// A parameter that takes something which is known of the call, and is no argument.
#[derive(Deserialize)]
pub(crate) struct WantedFact {
    pub(crate) parameter: String,
    pub(crate) fact: Fact,
    /// The attach options that it cannot do without.
    pub(crate) options: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fact {
    Options,
    Principal,
    At,
}

impl WantedSecret {
    pub(crate) fn lookup(&self) -> SecretLookup {
        SecretLookup::of_type(&self.name)
    }
}

impl Description {
    /// The schema of its output, if it has declared one.
    pub(crate) fn output(&self, row: &RecordBatch) -> Result<Option<Schema>> {
        Ok(match (data_type(row, self.returns)?, data_type(row, self.schema)?) {
            (Some(result), _) => Some(Schema::new(vec![Field::new("result", result, true)])),
            (_, Some(DataType::Struct(fields))) => Some(Schema::new(fields)),
            _ => None,
        })
    }

    pub(crate) fn function(&self, row: &RecordBatch, handler: impl Dynamic) -> Result<Function> {
        let params = self.parameters.iter().map(|parameter| parameter.param(row));
        let mut declaration = Declaration::new(self.kind, params.collect::<Result<Vec<_>>>()?);
        declaration.return_type = data_type(row, self.returns)?;
        (declaration.has_resume, declaration.has_finalize) = (self.has_resume, self.has_finalize);
        declaration.rows_at_once = self.rows_at_once;
        let mut function = Function::dynamic(&self.name, declaration, handler)
            .with_description(&self.description)
            .with_state_version(self.state_version.unwrap_or(0));
        function = self.max_workers.into_iter().fold(function, Function::with_max_workers);
        function = self.input_rows_per_call.into_iter().fold(function, Function::with_input_rows_per_call);
        let deadline =
            self.deadline.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        function = deadline.into_iter().fold(function, Function::with_deadline);
        let switches: [(bool, Declare); _] = [
            (self.takes_nulls, Function::with_null_handling),
            (self.takes_predicates, Function::with_filter_pushdown),
            (self.facts.iter().any(|wanted| wanted.fact == Fact::At), Function::with_time_travel),
            (self.volatile == Some(true), |function| function.with_stability(Stability::Volatile)),
            (self.deterministic == Some(true), Function::with_deterministic_output),
            (self.effects == Some(true), Function::with_effects),
            (self.restarts == Some(false), Function::without_restarts),
        ];
        function =
            switches.into_iter().filter(|(is_on, _)| *is_on).fold(function, |function, (_, on)| on(function));
        for secret in &self.secrets {
            function = function.with_secret(secret.lookup());
            if !secret.keys.is_empty() {
                let with_key = |secret_type: SecretType, key| secret_type.with_key(key, DataType::Utf8);
                function = function
                    .with_secret_type(secret.keys.iter().fold(SecretType::new(&secret.name, ""), with_key));
            }
        }
        Ok(function)
    }
}

impl Parameter {
    pub(crate) fn param(&self, row: &RecordBatch) -> Result<Param> {
        let accepts = self.accepts.filter(|_| self.role != Role::Setting);
        let data_type = data_type(row, self.data_type.filter(|_| accepts.is_none()))?;
        let mut param = match self.role {
            Role::Column => Param::column(&self.name, data_type),
            _ => Param::constant(&self.name, data_type, self.is_optional),
        };
        param = accepts.into_iter().fold(param.with_doc(&self.doc), Accepts::narrow);
        param =
            param.with_choices(self.choices.iter().map(|&at| value(row, at)).collect::<Result<Vec<_>>>()?);
        if let Some(default) = self.default {
            param = param.with_default(value(row, default)?);
        }
        Ok(match self.role {
            Role::Setting => param.setting(),
            _ if self.is_named => param.named(),
            _ if self.is_varargs => param.repeated(),
            _ => param.positional(),
        })
    }
}

impl Accepts {
    fn narrow(param: Param, accepts: Self) -> Param {
        use DataType::*;
        match accepts {
            Self::Timestamp => param.accepting("the hint datetime: cast it to a timestamp", |given| {
                matches!(values_of(given), Timestamp(..) | Null) || values_of(given).is_string()
            }),
            Self::Duration => param.accepting("the hint timedelta: cast it to a duration", |given| {
                matches!(given, Duration(_) | Interval(arrow::datatypes::IntervalUnit::MonthDayNano) | Null)
            }),
            Self::Decimal => {
                param.accepting("the hint Decimal: cast it to a decimal, or read it as text", |given| {
                    given.is_null()
                        || values_of(given).is_string()
                        || (given.is_numeric() && !given.is_floating())
                })
            }
        }
    }
}
