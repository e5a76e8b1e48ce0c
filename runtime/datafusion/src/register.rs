//! Adds a source's functions to a session.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::Kind;
use anabranch_core::front_end::suggestion;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::SessionContext;

use crate::aggregate::Aggregate;
use crate::error::external;
use crate::guard::AddGuards;
use crate::planning::Planner;
use crate::scalar::Scalar;
use crate::scope::threaded_runtime;
use crate::source::{Callee, Source};
use crate::table::TableFunction;

/// The functions that a session has from us. It is an extension of its configuration, so a `DataFrame` has it too.
#[derive(Clone, Default)]
struct Registered(HashMap<String, Callee>);

/// Makes the functions of a runtime, or of a server's client, those of a session.
///
/// If the session has one of their names, nothing is registered, because its queries would quietly change. Give the
/// source a [prefix](Source::with_prefix), or [leave the function out](Source::with_only). The first call makes the
/// session forget its prepared statements.
pub async fn register(session: &SessionContext, source: impl Into<Source>) -> Result<()> {
    let source = source.into();
    threaded_runtime()?;
    let callees = source.callees().await.map_err(external)?;
    let state = session.state_ref();
    let mut state = state.write();
    let mut registered = state.config().get_extension::<Registered>().as_deref().cloned().unwrap_or_default();
    let is_taken = |callee: &&Callee| registered.0.contains_key(callee.name()) || is_taken(&state, callee);
    let taken = Vec::from_iter(callees.iter().filter(is_taken).map(|callee| format!("`{}`", callee.name())));
    if !taken.is_empty() {
        let taken = taken.join(", ");
        return plan_err!(
            "the session has {taken} already. Use `Source::with_prefix` or `Source::with_only`"
        );
    }
    for callee in callees {
        registered.0.insert(callee.name().to_owned(), callee.clone());
        add_function(&mut state, callee)?;
    }
    state.config_mut().set_extension(Arc::new(registered));
    add_guard_rule(&mut state);
    Ok(())
}

pub(crate) fn add_function(state: &mut SessionState, callee: Callee) -> Result<()> {
    match callee.kind() {
        Kind::Scalar => drop(state.register_udf(ScalarUDF::from(Scalar(Planner::new(callee))).into())?),
        Kind::Aggregate => {
            // DataFusion would find a scalar of this name first.
            state.deregister_udf(callee.name())?;
            state.register_udaf(AggregateUDF::from(Aggregate::new(Planner::new(callee))).into())?;
        }
        _ => state.register_udtf(callee.name(), Arc::new(TableFunction(callee.clone()))),
    }
    Ok(())
}

pub(crate) fn add_guard_rule(state: &mut SessionState) {
    if state.physical_optimizers().iter().all(|rule| rule.name() != AddGuards.name()) {
        let id = state.session_id().to_owned();
        let builder = SessionStateBuilder::new_from_existing(state.clone()).with_session_id(id);
        *state = builder.with_physical_optimizer_rule(Arc::new(AddGuards)).build();
    }
}

fn is_taken(state: &SessionState, callee: &Callee) -> bool {
    let name = callee.name();
    match callee.kind() {
        Kind::Scalar | Kind::Aggregate => {
            state.udf(name).is_ok() || state.udaf(name).is_ok() || state.udwf(name).is_ok()
        }
        _ => state.table_functions().contains_key(name),
    }
}

pub(crate) fn find(state: &SessionState, name: &str) -> Result<Callee> {
    let registered = state.config().get_extension::<Registered>().unwrap_or_default();
    registered.0.get(name).cloned().ok_or_else(|| {
        let hint = suggestion(name, registered.0.keys().map(String::as_str));
        plan_datafusion_err!("no function `{name}` of Anabranch was registered{hint}")
    })
}
