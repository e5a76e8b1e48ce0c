//! An aggregate as a function of DataFusion, which finds the groups and moves their states between partitions.

mod accumulator;
mod local;
mod remote;
mod site;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::common::{ScalarValue, not_impl_err};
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
use self::site::Site;
use crate::planning::Planner;

#[derive(Debug)]
pub(crate) struct Aggregate {
    planner: Arc<Planner>,
    /// The calls without constants that were planned, by their input.
    planned: Mutex<HashMap<SchemaRef, Arc<Planned>>>,
}

#[derive(Debug)]
struct Planned {
    input: SchemaRef,
    result: FieldRef,
    /// A window asks for it again for each row.
    of_no_rows: OnceLock<ScalarValue>,
}

impl Aggregate {
    pub(crate) fn new(planner: Planner) -> Self {
        Self { planner: Arc::new(planner), planned: Mutex::default() }
    }

    fn adapter(&self, args: &AccumulatorArgs) -> Result<Adapter> {
        let clauses = [
            (args.is_distinct, "DISTINCT here; put that in a subquery"),
            (!args.order_bys.is_empty(), "ORDER BY"),
            (args.ignore_nulls, "IGNORE NULLS"),
        ];
        if let Some((_, clause)) = clauses.iter().find(|(is_used, _)| *is_used) {
            return not_impl_err!("`{}` takes no {clause}", self.name());
        }
        let values = Vec::from_iter(args.exprs.iter().map(|it| it.downcast_ref().map(Literal::value)));
        Ok(Adapter::new(groups(Site::new(&self.planner, args.expr_fields, &values, &args.return_field)?)))
    }

    fn value_of_no_rows(&self, call: &Planned) -> Result<ScalarValue> {
        if let Some(value) = call.of_no_rows.get() {
            return Ok(value.clone());
        }
        let values = groups(Site::new(&self.planner, call.input.fields(), &[], &call.result)?).values(1)?;
        let value = ScalarValue::try_from_array(&values, 0)?;
        Ok(call.of_no_rows.get_or_init(|| value).clone())
    }

    fn has_constants(&self) -> bool {
        self.planner.callee.overloads().iter().flat_map(|it| &it.params).any(|param| !param.is_column)
    }
}

fn groups(site: Site) -> Box<dyn Groups> {
    match site.planner.callee.runtime().cloned() {
        Some(runtime) => Box::new(Local::new(runtime, site)),
        None => Box::new(Remote::new(site)),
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
        if fields.is_empty() {
            return not_impl_err!(
                "DataFusion runs no aggregate without an argument. Give `{}` one, or use a DataFrame's `call`",
                self.name()
            );
        }
        let (arguments, result) = self.planner.plan(fields, &[])?;
        if !self.has_constants() {
            let call = Planned {
                input: arguments.input_schema(),
                result: result.clone(),
                of_no_rows: OnceLock::new(),
            };
            self.planned.lock().entry(call.input.clone()).or_insert(call.into());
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
        let calls = Vec::from_iter(self.planned.lock().values().cloned());
        let calls = calls.iter().filter(|call| call.result.data_type() == data_type);
        let mut values = calls.map(|call| self.value_of_no_rows(call)).collect::<Result<Vec<_>>>()?;
        values.dedup();
        match <[_; 1]>::try_from(values) {
            Ok([value]) => Ok(value),
            Err(_) => not_impl_err!(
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
