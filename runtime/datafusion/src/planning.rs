//! The type of a scalar's or an aggregate's result, which DataFusion asks for many times in each query.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::Signature;
use parking_lot::Mutex;

use crate::arguments::Arguments;
use crate::schemas::expect_columns;
use crate::scope::wait;
use crate::source::Callee;

/// How many binds a function remembers. Then it starts again.
const REMEMBERED_BINDS: usize = 256;

/// A scalar or an aggregate as the planner sees it.
pub(crate) struct Planner {
    pub(crate) callee: Callee,
    /// It takes any types, because the runtime converts them exactly, and DataFusion's coercions round.
    pub(crate) signature: Signature,
    results: Mutex<HashMap<Arguments, FieldRef>>,
}

impl Planner {
    pub(crate) fn new(callee: Callee) -> Self {
        Self { signature: Signature::user_defined(callee.volatility()), callee, results: Mutex::default() }
    }

    /// The first reading that the function binds to, and its result.
    pub(crate) fn plan(
        &self,
        fields: &[FieldRef],
        values: &[Option<&ScalarValue>],
    ) -> Result<(Arguments, FieldRef)> {
        let plan = |arguments: Arguments| {
            let result = match arguments.unknown() {
                None => self.describe(&arguments)?,
                Some(unknown) => self.foresee(&arguments, unknown)?,
            };
            Ok((arguments, result))
        };
        let mut readings = Arguments::readings(&self.callee, fields, values)?;
        let others = readings.split_off(1);
        plan(readings.remove(0)).or_else(|error| others.into_iter().find_map(|it| plan(it).ok()).ok_or(error))
    }

    /// Checks that a bind gives what the query was planned with.
    pub(crate) fn expect(&self, planned: &FieldRef, bound: &Schema) -> Result<()> {
        // What was remembered is stale then, and the next query should be planned afresh.
        expect_columns(self.callee.name(), &[self.result(planned)], &[self.only_column(bound)?])
            .inspect_err(|_| self.results.lock().clear())
    }

    fn describe(&self, arguments: &Arguments) -> Result<FieldRef> {
        if let Some(result) = self.results.lock().get(arguments) {
            return Ok(result.clone());
        }
        let (call, input) = (arguments.call(&self.callee)?, arguments.input_schema());
        let result = self.only_column(&*wait(self.callee.caller().output_schema(call, Some(input)))?)?;
        let mut results = self.results.lock();
        if results.len() >= REMEMBERED_BINDS {
            results.clear();
        }
        results.insert(arguments.clone(), result.clone());
        Ok(result)
    }

    /// DataFusion asks before it has folded a constant, and never shows an aggregate's. This is only a forecast,
    /// which the real bind is [held to](Self::expect).
    fn foresee(&self, arguments: &Arguments, unknown: usize) -> Result<FieldRef> {
        let mut types = self.callee.overloads().iter().map(|overload| overload.return_type.as_ref());
        let declared = types.next().flatten().filter(|&first| types.all(|other| other == Some(first)));
        if let Some(declared) = declared {
            return Ok(Arc::new(Field::new(self.callee.name(), declared.clone(), true)));
        }
        self.describe(&arguments.known()).or_else(|_| self.describe(&arguments.with_stand_ins())).or_else(|cause| {
            let (name, place, cause) = (self.callee.name(), unknown + 1, cause.strip_backtrace());
            plan_err!(
                "the type of `{name}` may depend on argument {place}, which DataFusion does not show while it \
                 plans. A DataFrame's `call` can run it. Without that argument's value: {cause}"
            )
        })
    }

    fn only_column(&self, schema: &Schema) -> Result<FieldRef> {
        match &schema.fields()[..] {
            [result] => Ok(self.result(result)),
            columns => {
                let (name, count) = (self.callee.name(), columns.len());
                plan_err!(
                    "`{name}` gives {count} columns here, and SQL takes one. Use a DataFrame's `lateral`"
                )
            }
        }
    }

    fn result(&self, field: &Field) -> FieldRef {
        Arc::new(field.clone().with_name(self.callee.name()).with_nullable(true))
    }
}

impl PartialEq for Planner {
    fn eq(&self, other: &Self) -> bool {
        self.callee == other.callee
    }
}

impl Eq for Planner {}

impl Hash for Planner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.callee.hash(state);
    }
}

impl fmt::Debug for Planner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.callee.fmt(f)
    }
}
