//! Matches a call's constants and input columns to one of a function's overloads.

use std::sync::Arc;

use anabranch_values::Extension;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};

use crate::args::Supplied;
use crate::args::convert::{Fit, constant_fit, field_fit};
use crate::args::field::{Item, items};
use crate::args::param::type_name;
use crate::call::Request;
use crate::error::{list, suggestion};
use crate::{CopyFile, Error, ErrorKind, Function, Kind, OnError, Param, Result, Value};

/// The argument that gets the file of a COPY statement.
const COPY_PATH: &str = "path";

/// A call, matched to an overload.
pub(crate) struct Resolved<'a> {
    pub(crate) function: &'a Function,
    /// One for each parameter, in order.
    pub(crate) supplied: Vec<Supplied>,
    /// The input as the handler sees it: for column parameters, with their names and types.
    pub(crate) input_schema: SchemaRef,
}

/// Picks the overload that fits best, and checks the constants against its constraints.
pub(crate) fn resolve<'a>(
    overloads: &'a [Function],
    request: &Request,
    input: &SchemaRef,
) -> Result<Resolved<'a>> {
    let mut candidates = candidates(overloads, request, Some(input))?;
    candidates.sort_by_key(Candidate::rank);
    if let [best, next, ..] = &candidates[..]
        && best.rank() == next.rank()
        && !best.has_untyped_null
    {
        let (best, next) = (best.function.signature(), next.function.signature());
        let message = format!("the call fits {best} and {next} equally well");
        return Err(Error::new(ErrorKind::InvalidArgument, "ambiguous_call", message));
    }
    let best = candidates.swap_remove(0);
    let input_schema = match best.function.kind().takes_columns() {
        true => Arc::new(Schema::new(best.fields.clone())),
        false => input.clone(),
    };
    Ok(Resolved { function: best.function, supplied: best.admit()?, input_schema })
}

/// Checks what can be checked before the input's schema is known: some overload must take the constants.
pub(crate) fn check_constants(overloads: &[Function], request: &Request) -> Result<()> {
    let outcomes =
        candidates(overloads, request, None)?.into_iter().map(|candidate| candidate.admit().map(drop));
    outcomes.reduce(|first, next| first.or(next)).unwrap_or(Ok(()))
}

/// The overloads that fit, of which there is at least one.
fn candidates<'a>(
    overloads: &'a [Function],
    request: &Request,
    input: Option<&SchemaRef>,
) -> Result<Vec<Candidate<'a>>> {
    let (mut fitting, mut misfits) = (Vec::new(), Vec::new());
    for function in overloads {
        match Candidate::new(function, request, input) {
            Ok(candidate) => fitting.push(candidate),
            Err(error) => misfits.push((function, error)),
        }
    }
    match &misfits[..] {
        _ if !fitting.is_empty() => Ok(fitting),
        [(_, only)] => Err(only.clone()),
        _ => {
            let reasons = misfits
                .iter()
                .map(|(function, error)| format!("{} ({})", function.signature(), error.message()));
            Err(Error::invalid(format!("the call fits no overload: {}", list(reasons))))
        }
    }
}

struct Candidate<'a> {
    function: &'a Function,
    items: Vec<Option<Vec<Item>>>,
    fields: Vec<FieldRef>,
    cost: usize,
    /// How many of its arguments met no test at all.
    untested: usize,
    /// A NULL of no type fits every overload alike, which is not the caller's fault. The first one takes it.
    has_untyped_null: bool,
}

impl<'a> Candidate<'a> {
    fn new(function: &'a Function, request: &Request, input: Option<&SchemaRef>) -> Result<Self> {
        let mut candidate = Self {
            function,
            items: vec![None; function.params.len()],
            fields: Vec::new(),
            cost: 0,
            untested: 0,
            has_untyped_null: false,
        };
        check_options(request, function)?;
        candidate.place_constants(request)?;
        candidate.place_settings(request);
        candidate.fill_absent()?;
        if let Some(input) = input.filter(|_| function.kind().takes_columns()) {
            candidate.place_columns(input)?;
        }
        Ok(candidate)
    }

    /// Of two that cost the same, one that says what it accepts beats one that takes anything.
    fn rank(&self) -> (usize, usize) {
        (self.cost, if self.has_untyped_null { 0 } else { self.untested })
    }

    fn place_constants(&mut self, request: &Request) -> Result<()> {
        let params = self.function.params();
        let mut positions =
            (0..params.len()).filter(|&at| !params[at].is_column() && !params[at].is_named()).peekable();
        let takes_path = params.iter().any(|param| param.name() == COPY_PATH);
        let copy_path = request
            .copy
            .as_ref()
            .filter(|_| takes_path)
            .map(|copy| (Some(COPY_PATH.into()), Value::from(&*copy.path)));
        for (name, value) in request.arguments.iter().chain(&copy_path) {
            let at = match name {
                Some(name) => self.position_of(name)?,
                None => positions
                    .next_if(|&at| !params[at].is_varargs())
                    .or(positions.peek().copied())
                    .ok_or_else(|| {
                        Error::invalid(format!(
                            "too many positional arguments for {}",
                            self.function.signature()
                        ))
                    })?,
            };
            let param = &params[at];
            let repeats = param.is_varargs() && name.is_none();
            if self.items[at].is_some() && !repeats {
                return Err(Error::invalid(format!("argument `{}` is given twice", param.name())));
            }
            // By name, varargs come as one list.
            let values = if param.is_varargs() && !repeats { items(value)? } else { vec![value.clone()] };
            for value in &values {
                self.weigh(param, value.data_type(), None, |declared| {
                    constant_fit(value.data_type(), declared)
                })?;
            }
            self.items[at].get_or_insert_default().extend(values.into_iter().map(Item::Constant));
        }
        Ok(())
    }

    fn place_settings(&mut self, request: &Request) {
        for (param, items) in
            self.function.params.iter().zip(&mut self.items).filter(|(param, _)| param.is_setting())
        {
            let given = request.settings.iter().rfind(|(name, _)| name == param.name());
            *items = given.map(|(_, value)| vec![Item::Constant(value.clone())]);
        }
    }

    fn position_of(&self, name: &str) -> Result<usize> {
        let params = self.function.params();
        match params.iter().position(|param| param.name() == name) {
            Some(at) if params[at].is_column() => Err(Error::invalid(format!(
                "`{name}` is an input column, and cannot be passed as an argument"
            ))),
            Some(at) => Ok(at),
            None => {
                let hint =
                    suggestion(name, params.iter().filter(|param| !param.is_column()).map(Param::name));
                Err(Error::invalid(format!("{} has no argument `{name}`{hint}", self.function.signature())))
            }
        }
    }

    fn fill_absent(&mut self) -> Result<()> {
        for (param, items) in self.function.params.iter().zip(&mut self.items) {
            let items = items.get_or_insert_with(|| {
                param.default_value().cloned().map(Item::Constant).into_iter().collect()
            });
            if items.is_empty() && !param.is_column() && !may_be_empty(self.function, param) {
                return Err(Error::invalid(format!("{} is required", param.title())));
            }
        }
        Ok(())
    }

    fn place_columns(&mut self, input: &Schema) -> Result<()> {
        let function = self.function;
        let miscounted = || {
            let (count, signature) = (input.fields().len(), function.signature());
            Error::invalid(format!("the input's {count} column(s) do not match the columns of {signature}"))
        };
        let mut columns = input.fields().iter().enumerate();
        for (at, param) in function.params().iter().enumerate().filter(|(_, param)| param.is_column()) {
            let taken: Vec<_> =
                columns.by_ref().take(if param.is_varargs() { usize::MAX } else { 1 }).collect();
            if taken.is_empty() && !may_be_empty(function, param) {
                return Err(miscounted());
            }
            for (nth, (_, field)) in taken.iter().enumerate() {
                self.weigh(param, field.data_type(), Extension::of(field), |declared| {
                    field_fit(field, declared)
                })?;
                let name = if param.is_varargs() {
                    format!("{}_{nth}", param.name())
                } else {
                    param.name().to_owned()
                };
                self.fields.push(Arc::new(match param.data_type() {
                    Some(declared) => Field::new(name, declared.clone(), true),
                    None => field.as_ref().clone().with_name(name).with_nullable(true),
                }));
            }
            self.items[at] = Some(taken.iter().map(|(index, _)| Item::Column(*index)).collect());
        }
        columns.next().map_or(Ok(()), |_| Err(miscounted()))
    }

    fn weigh(
        &mut self,
        param: &Param,
        given: &DataType,
        extension: Option<Extension>,
        fit: impl Fn(&DataType) -> Option<Fit>,
    ) -> Result<()> {
        let fit = match param.data_type() {
            None => param.admit_type(given, extension).map(|()| Fit::Any)?,
            Some(declared) => fit(declared).ok_or_else(|| {
                let hint = match (declared, given) {
                    (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, None)) => {
                        ", which has no time zone"
                    }
                    (DataType::Timestamp(_, None), DataType::Timestamp(_, Some(_))) => {
                        ", which has a time zone"
                    }
                    _ => "",
                };
                let given = type_name(given, extension);
                Error::invalid(format!(
                    "argument `{}` must be {declared}, but is {given}{hint}",
                    param.name()
                ))
            })?,
        };
        self.cost += fit as usize;
        self.untested += usize::from(fit == Fit::Any && param.accepted().next().is_none());
        self.has_untyped_null |= given.is_null();
        Ok(())
    }

    fn admit(self) -> Result<Vec<Supplied>> {
        let admit = |(param, items): (&Param, Option<Vec<Item>>)| {
            let items = items.into_iter().flatten().map(|item| match item {
                Item::Constant(value) => param.admit(&value).map(Item::Constant),
                column => Ok(column),
            });
            Ok(Supplied { name: param.name().to_owned(), items: items.collect::<Result<_>>()? })
        };
        self.function.params.iter().zip(self.items).map(admit).collect()
    }
}

/// Refuses what the function cannot honour, because ignoring it would give other rows than were asked for.
fn check_options(request: &Request, function: &Function) -> Result<()> {
    let (kind, metadata) = (function.kind(), function.metadata());
    let is_its_copy = |copy: &CopyFile| {
        Some(&copy.format) == metadata.copy_format.as_ref()
            && copy.expected_schema.is_some() == (kind == Kind::Table)
    };
    let rules = [
        (request.parent_row && kind != Kind::RowTransform, "only a row transform has parent rows"),
        (
            !request.group_by.is_empty() && kind != Kind::Aggregate,
            "only an aggregate takes columns to group by",
        ),
        (
            request.filter.is_some() && kind == Kind::Scalar,
            "a scalar answers row for row, and so takes no filters",
        ),
        (
            request.sample.is_some_and(|sample| !(0.0..=100.0).contains(&sample.percentage)),
            "a sample is from 0 to 100 percent",
        ),
        (
            request.job.is_some() && !kind.has_independent_rows(),
            "only a scalar or a row transform can have a job, since only their rows are independent",
        ),
        (
            (request.on_error != OnError::Fail || request.max_errors.is_some())
                && !kind.has_independent_rows(),
            "only in a scalar or a row transform can a row fail alone, so it takes no on_error or max_errors",
        ),
        (
            request.on_error == OnError::Null && kind != Kind::Scalar,
            "on_error = null is for scalars; use `column`",
        ),
        (request.sample.is_some() && !metadata.sampling, "it cannot take a sample"),
        (request.at.is_some() && !metadata.time_travel, "it has no history to travel in"),
        (
            request.copy.as_ref().is_some_and(|copy| !is_its_copy(copy)),
            "it is not this COPY format in this direction",
        ),
    ];
    rules.iter().find(|(broken, _)| *broken).map_or(Ok(()), |(_, rule)| Err(Error::invalid(rule)))
}

fn may_be_empty(function: &Function, param: &Param) -> bool {
    param.is_varargs() && !matches!(function.kind(), Kind::Scalar | Kind::Aggregate)
}
