//! Calls as `DataFrame`s.

use anabranch_core::{Call, Kind};
use datafusion::common::{Column, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::{DataFrame, SessionContext};

use crate::error::external;
use crate::register::find;
use crate::source::Callee;
use crate::table::{CallTable, Frame};

/// Reads a [registered](crate::register) table function, with any option of a call.
pub async fn scan(session: &SessionContext, call: Call) -> Result<DataFrame> {
    let state = session.state();
    let callee = find(&state, call.function())?;
    if callee.kind() != Kind::Table {
        return plan_err!("`{}` is a {} function. Use a DataFrame's `call`", callee.name(), callee.kind());
    }
    frame(state, callee, call, None).await
}

/// Runs [registered](crate::register) functions over a `DataFrame`, with a substream for each of its partitions.
///
/// After `sort` a frame is one substream, in that order, and after `repartition` it has just those partitions.
/// Projections and filters may follow either.
pub trait Calls: private::Sealed {
    /// Gives the function all columns, and returns its rows. Those of finalize come last.
    fn call(self, call: Call) -> impl Future<Output = Result<DataFrame>> + Send;

    /// Gives a row transform or a scalar these columns, and returns each input row beside each row that answers it.
    fn lateral(self, call: Call, arguments: &[&str]) -> impl Future<Output = Result<DataFrame>> + Send;
}

impl Calls for DataFrame {
    async fn call(self, call: Call) -> Result<DataFrame> {
        let (state, plan) = self.into_parts();
        let callee = find(&state, call.function())?;
        if callee.kind() == Kind::Table {
            return plan_err!("`{}` is a table function, which takes no rows. Use `scan`", callee.name());
        }
        frame(state, callee, call, Some(Frame::new(plan, None))).await
    }

    async fn lateral(self, call: Call, arguments: &[&str]) -> Result<DataFrame> {
        let (state, plan) = self.into_parts();
        let callee = find(&state, call.function())?;
        if !callee.kind().has_independent_rows() {
            return plan_err!(
                "`{}` is a {} function, whose rows answer no single row",
                callee.name(),
                callee.kind()
            );
        }
        let place = |name: &&str| {
            let schema = plan.schema();
            let column = match schema.has_column_with_unqualified_name(name) {
                true => Column::from(schema.qualified_field_with_unqualified_name(name)?),
                false => Column::from_qualified_name_ignore_case(*name),
            };
            schema.index_of_column(&column)
        };
        let places = arguments.iter().map(place).collect::<Result<_>>()?;
        frame(state, callee, call, Some(Frame::new(plan, Some(places)))).await
    }
}

async fn frame(state: SessionState, callee: Callee, call: Call, input: Option<Frame>) -> Result<DataFrame> {
    let table = CallTable::describe(callee.clone(), callee.address(call), input).await.map_err(external)?;
    Ok(DataFrame::new(state, table.into_plan()?))
}

mod private {
    pub trait Sealed {}

    impl Sealed for super::DataFrame {}
}
