//! What RisingWave (arrow-udf) and Databend ask before they call a scalar. The call itself is a native exchange.
//!
//! RisingWave sends nothing to know it by, so these answer requests that the native dialect has no use for.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::{Call, Error, Function, Kind, Result, Runtime};
use arrow::datatypes::{Field, Schema};
use arrow_flight::flight_descriptor::DescriptorType;
use arrow_flight::{FlightDescriptor, FlightInfo};

use crate::wire::schema_bytes;
use crate::wire::status::invalid;

/// The action with which arrow-udf's client starts.
pub(crate) const VERSION_ACTION: &str = "protocol_version";

/// Its result. Version 1 had other names for types.
pub(crate) const VERSION: [u8; 1] = [2];

/// Where Databend's Python client looks for the number of arguments. arrow-udf reads `total_records`.
const ARGUMENT_COUNT: &str = "x-databend-udf-input-count";

/// The overloads of the scalar that a path names, if it names one.
pub(crate) fn scalar<'a>(
    runtime: &'a Runtime,
    principal: &str,
    descriptor: &FlightDescriptor,
) -> Option<&'a [Function]> {
    match (descriptor.r#type(), descriptor.path.as_slice()) {
        (DescriptorType::Path, [name]) => {
            runtime.function_for(principal, name).ok().filter(|all| all[0].kind() == Kind::Scalar)
        }
        _ => None,
    }
}

/// The arguments and then the result. There is room for one overload: the first whose columns have fixed types.
pub(crate) async fn signature(
    runtime: &Runtime,
    overloads: &[Function],
    principal: &str,
) -> Result<FlightInfo> {
    let name = overloads[0].name();
    let refuse =
        |why: &str| -> Error { invalid("not_offered", format_args!("`{name}` has no signature: {why}")) };
    if overloads[0].has_effects() {
        return Err(refuse("it has effects, and the engines that ask for one repeat their calls"));
    }
    let arguments = overloads.iter().find_map(columns);
    let arguments = arguments.ok_or_else(|| refuse("its columns have no fixed types or number"))?;
    let count = arguments.len();

    let input = Arc::new(Schema::new(arguments.clone()));
    let result = runtime.describe(Call::new(name).principal(principal), Some(input)).await?.schema;
    let fields: Vec<_> = arguments.into_iter().map(Arc::new).chain(result.fields().iter().cloned()).collect();
    let metadata = HashMap::from([(ARGUMENT_COUNT.to_owned(), count.to_string())]);
    Ok(FlightInfo {
        schema: schema_bytes(&Schema::new_with_metadata(fields, metadata))?,
        ..FlightInfo::new()
    }
    .with_descriptor(FlightDescriptor::new_path(vec![name.to_owned()]))
    .with_total_records(count as i64))
}

/// All are nullable, as Databend's are unless it is told otherwise.
fn columns(function: &Function) -> Option<Vec<Field>> {
    let columns = function.params().iter().filter(|param| param.is_column());
    let fields = columns.map(|param| {
        let data_type = param.data_type().filter(|_| !param.is_varargs())?;
        Some(Field::new(param.name(), data_type.clone(), true))
    });
    fields.collect()
}
