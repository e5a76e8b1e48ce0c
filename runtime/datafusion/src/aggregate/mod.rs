//! An aggregate as a function of DataFusion, which finds the groups and moves their states between partitions.

mod accumulator;
mod local;
mod remote;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anabranch_core::Call;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::common::{ScalarValue, internal_err, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, DistinctHandling, GroupsAccumulator, Signature,
};
use datafusion::physical_plan::expressions::Literal;
use parking_lot::Mutex;

use self::accumulator::{Adapter, Groups};
use self::local::Local;
use self::remote::Remote;
use crate::arguments::Arguments;
use crate::planning::Planner;

#[derive(Debug)]
pub(crate) struct Aggregate {
    planner: Arc<Planner>,
    /// For each call that was planned, its result, and its value for no rows once that was asked for.
    planned: Mutex<HashMap<SchemaRef, (FieldRef, Option<ScalarValue>)>>,
}

/// One aggregate of a query.
#[derive(Clone)]
struct Site {
    planner: Arc<Planner>,
    arguments: Arguments,
    call: Call,
    input: SchemaRef,
    /// Those of all arguments, constants too.
    fields: Vec<FieldRef>,
    result: FieldRef,
}

impl Aggregate {
    pub(crate) fn new(planner: Planner) -> Self {
        Self { planner: Arc::new(planner), planned: Mutex::default() }
    }

    /// This must not wait, and so binds nothing: DataFusion makes accumulators under a lock that its other threads
    /// block on, and none would be left to finish the bind.
    fn site(&self, fields: &[FieldRef], values: &[Option<&ScalarValue>], result: FieldRef) -> Result<Site> {
        let arguments = Arguments::readings(&self.planner.callee, fields, values)?.swap_remove(0);
        let (call, input) = (arguments.call(&self.planner.callee)?, arguments.input_schema());
        Ok(Site { planner: self.planner.clone(), arguments, call, input, fields: fields.to_vec(), result })
    }

    fn adapter(&self, args: &AccumulatorArgs) -> Result<Adapter> {
        if args.is_distinct || !args.order_bys.is_empty() {
            let clause = if args.is_distinct { "DISTINCT here; put that in a subquery" } else { "ORDER BY" };
            return not_impl_err!("`{}` takes no {clause}", self.name());
        }
        let values = Vec::from_iter(args.exprs.iter().map(|it| it.downcast_ref().map(Literal::value)));
        Ok(Adapter::new(self.site(args.expr_fields, &values, args.return_field.clone())?.groups()))
    }

    fn has_constants(&self) -> bool {
        self.planner.callee.overloads().iter().flat_map(|it| &it.params).any(|param| !param.is_column)
    }
}

impl Site {
    fn groups(self) -> Box<dyn Groups> {
        match self.planner.callee.runtime().cloned() {
            Some(runtime) => Box::new(Local::new(runtime, self)),
            None => Box::new(Remote::new(self)),
        }
    }

    fn input(&self, values: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        self.arguments.input(&self.input, values, rows)
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        self.planner.callee.name()
    }

    fn signature(&self) -> &Signature {
        &self.planner.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let fields = Vec::from_iter(types.iter().map(|it| Arc::new(Field::new("", it.clone(), true))));
        Ok(self.return_field(&fields)?.data_type().clone())
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        let (arguments, result) = self.planner.plan(fields, &[])?;
        if !self.has_constants() {
            self.planned.lock().entry(arguments.input_schema()).or_insert_with(|| (result.clone(), None));
        }
        Ok(result)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let types = match self.planner.callee.runtime() {
            Some(_) => local::state_types(args.input_fields),
            None => vec![remote::state_type(args.input_fields)],
        };
        let field =
            |(at, data_type)| Field::new(format_state_name(args.name, &format!("{at}")), data_type, true);
        Ok(types.into_iter().enumerate().map(field).map(Arc::new).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.adapter(&args)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.adapter(&args)?))
    }

    fn distinct_handling(&self) -> DistinctHandling {
        DistinctHandling::Unsupported
    }

    /// DataFusion fills this in for a correlated subquery or a window that has no rows. It need not be NULL, and
    /// the question names no call, so all that were planned with this type must agree.
    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        let has_type = |(_, (result, _)): &(_, &(FieldRef, _))| result.data_type() == data_type;
        let calls =
            Vec::from_iter(self.planned.lock().iter().filter(has_type).map(|(a, b)| (a.clone(), b.clone())));
        let mut values = Vec::new();
        for (input, (result, known)) in calls {
            let ask = || {
                ScalarValue::try_from_array(
                    &self.site(input.fields(), &[], result.clone())?.groups().values(1)?,
                    0,
                )
            };
            let value = known.map_or_else(ask, Ok)?;
            self.planned.lock().insert(input, (result, Some(value.clone())));
            values.push(value);
        }
        values.dedup();
        match (values.pop(), values.is_empty() && !self.has_constants()) {
            (Some(value), true) => Ok(value),
            (None, true) => internal_err!("`{}` was never planned to give {data_type}", self.name()),
            (_, false) => not_impl_err!(
                "DataFusion asks what `{}` gives for no rows, which may depend on arguments that it does not show. \
                 Use GROUP BY and a join in place of this subquery or window",
                self.name()
            ),
        }
    }
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        self.planner == other.planner
    }
}

impl Eq for Aggregate {}

impl Hash for Aggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.planner.hash(state);
    }
}
