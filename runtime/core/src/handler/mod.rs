//! A call, bound to an overload and an input schema: what makes handlers, and checks their input and output.

mod by_row;
mod checks;
mod reply;
mod resolve;

use std::sync::Arc;

use anabranch_filter::{History, Predicates};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use parking_lot::Mutex;
use tracing::Instrument;

pub(crate) use self::by_row::ByRow;
use self::by_row::check_error_column;
use self::checks::{Intake, Shape};
pub(crate) use self::checks::{check_same_columns, nullable};
pub use self::reply::Reply;
pub(crate) use self::resolve::check_constants;
use self::resolve::{Resolved, resolve};
use crate::args::Supplied;
use crate::batch::{find_column, spell};
use crate::call::{Request, Secrets};
use crate::error::Phase;
use crate::function::kernel::Bound;
use crate::function::{BindNotes, Environment, Scope, Steering};
use crate::invocation::Invocation;
use crate::job::Keys;
use crate::memory::Account;
use crate::scheduler::Timer;
use crate::{Error, Function, Kind, Result};

pub(crate) struct Binding {
    pub(crate) function: Function,
    pub(crate) intake: Intake,
    pub(crate) shape: Shape,
    pub(crate) by_row: Option<Box<ByRow>>,
    /// The call's filters, before any delta.
    pub(crate) filters: Option<History>,
    environment: Arc<Environment>,
    /// `None` for an empty partition that never said what its schema is.
    pub(crate) bound: Option<Box<dyn Bound>>,
}

impl Binding {
    /// A scan is `offered` no schema. What the handler says beside its own goes to `notes`, also if it then fails.
    pub(crate) async fn new(
        invocation: &Invocation,
        offered: Option<&SchemaRef>,
        secrets: &Secrets,
        notes: Arc<Mutex<BindNotes>>,
    ) -> Result<Self> {
        let Invocation { entry, call, lane, span, .. } = invocation;
        let (request, offered) = (&call.request, &offered.cloned().unwrap_or_else(|| Schema::empty().into()));
        let keys =
            request.group_by.iter().map(|name| find_column(offered, name)).collect::<Result<Vec<_>>>()?;
        let others: Vec<_> = (0..offered.fields().len()).filter(|index| !keys.contains(index)).collect();
        let arguments = if keys.is_empty() { offered.clone() } else { Arc::new(offered.project(&others)?) };
        let Resolved { function, supplied, input_schema } = resolve(&entry.overloads, request, &arguments)?;

        let group_fields: Vec<_> =
            keys.iter().map(|&key| Arc::new(offered.field(key).clone().with_nullable(true))).collect();
        let intake = match function.kind().takes_columns() {
            true => {
                let schema = Arc::new(Schema::new([&input_schema.fields()[..], &group_fields].concat()));
                Intake { schema, sources: [others, keys].concat(), offered: offered.clone(), converts: true }
            }
            false => Intake::unchanged(offered),
        };
        let environment = Arc::new(Environment {
            // A handler that stopped at the limit of an order would have a part recorded for the whole.
            request: match request.is_by_row() {
                true => Arc::new(Request { order_by: None, ..Request::clone(request) }),
                false => request.clone(),
            },
            principal: call.principal.clone(),
            input_schema,
            group_fields,
            secrets: secrets.clone(),
            notes,
            disk: invocation.services.disk.clone(),
        });
        let timer = Timer::new(lane, None);
        let is_keyed =
            |it: &&Supplied| !function.metadata().checking_arguments.iter().any(|name| *name == *it.name);
        let constants =
            request.job.as_ref().map(|_| Vec::from_iter(supplied.iter().filter(is_keyed).cloned()));
        let bind = function.definition.clone().bind(supplied, environment.clone(), timer.clone());
        let span = tracing::debug_span!(parent: span, "call", phase = "bind");
        let (schema, bound) = timer.run(&entry.binding, Phase::Bind, bind.instrument(span)).await?;
        let extension_type = environment.notes.lock().extension_type.take();
        let schema = match extension_type.as_ref().or(function.extension_type.as_ref()) {
            Some(extension_type) => extension_type.mark_result(function.kind(), schema)?,
            None => schema,
        };
        check_copy_schema(request, &schema)?;
        check_error_column(function, &schema)?;

        // Sharing the schema lets batches that pass through be recognised by a pointer.
        let schema = if schema == *intake.schema { intake.schema.clone() } else { Arc::new(schema) };
        let (by_row, schema) = if request.is_by_row() {
            let keys =
                constants.map(|it| Keys::new(call, function.state_version, &it, &intake.schema, &schema));
            ByRow::new(function, request, &intake.schema, schema, keys)
                .map(|(by_row, shown)| (Some(Box::new(by_row)), shown))?
        } else {
            (None, schema)
        };
        let shape = Shape::new(function, request, schema.clone())?;
        let filters = request.filter.as_ref().map(|filter| History::bind(filter, &schema)).transpose()?;
        Ok(Self {
            function: function.clone(),
            intake,
            shape,
            by_row,
            filters,
            environment,
            bound: Some(bound),
        })
    }

    pub(crate) fn without_input(invocation: &Invocation) -> Result<Arc<Self>> {
        let (function, none) = (invocation.function().clone(), Arc::new(Schema::empty()));
        let (request, principal, group_fields, secrets, notes) = Default::default();
        let (input_schema, disk) = (none.clone(), invocation.services.disk.clone());
        let environment =
            Arc::new(Environment { request, principal, input_schema, group_fields, secrets, notes, disk });
        let (intake, shape) = (Intake::unchanged(&none), Shape::new(&function, &environment.request, none)?);
        Ok(Arc::new(Self { function, intake, shape, by_row: None, filters: None, environment, bound: None }))
    }

    pub(crate) fn bound(&self) -> Result<&dyn Bound> {
        self.bound.as_deref().ok_or_else(|| Error::invalid_input("a batch arrived without a schema"))
    }

    /// Whether its state is a table of groups, which can go to the spool.
    pub(crate) fn has_groups(&self) -> bool {
        !self.environment.group_fields.is_empty()
    }

    pub(crate) fn has_parent_rows(&self) -> bool {
        self.function.kind() == Kind::RowTransform
    }

    /// What the handler's output is checked by, and cut to.
    pub(crate) fn handlers_shape(&self) -> &Shape {
        self.by_row.as_ref().map_or(&self.shape, |by_row| &by_row.whole)
    }

    pub(crate) fn scope(&self, substream: Option<u64>, timer: &Arc<Timer>, account: &Account) -> Scope {
        let shape = self.handlers_shape();
        Scope {
            environment: self.environment.clone(),
            output_schema: shape.bound_schema().clone(),
            // The runtime reads an error column, whether or not the caller does.
            projection: shape
                .is_wanted
                .clone()
                .filter(|_| self.function.metadata().projection_pushdown && !self.function.has_error_column),
            substream,
            steering: Steering { filters: predicates(self.filters.as_ref()), ..Steering::default() },
            logs: Default::default(),
            timer: timer.clone(),
            account: account.clone(),
            tally: None,
        }
    }

    pub(crate) async fn plan(&self, invocation: &Invocation) -> Result<Vec<Bytes>> {
        if let Some(table) = &invocation.call.request.terms {
            table.check_filters(&predicates(self.filters.as_ref()))?;
        }
        let span = tracing::debug_span!(parent: &invocation.span, "call", phase = "plan");
        let timer = Timer::new(&invocation.lane, None);
        let plan = self.bound()?.plan(self.scope(None, &timer, &invocation.account())).instrument(span);
        timer.run(&invocation.entry.whole_execution, Phase::Plan, plan).await
    }
}

pub(crate) fn predicates(history: Option<&History>) -> Predicates {
    history.map(History::predicates).cloned().unwrap_or_default()
}

/// The engine adds no cast to what a COPY FROM reads.
fn check_copy_schema(request: &Request, bound: &Schema) -> Result<()> {
    let types =
        |schema: &Schema| schema.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
    match request.copy.as_ref().and_then(|copy| copy.expected_schema.as_ref()) {
        Some(expected) if types(expected) != types(bound) => Err(Error::invalid(format!(
            "COPY expects ({}), but the function reads ({})",
            spell(expected),
            spell(bound)
        ))),
        _ => Ok(()),
    }
}
