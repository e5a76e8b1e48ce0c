//! `DoGet`: the rows of a table, or of a table function.

use anabranch_core::Result;
use anabranch_core::front_end::request;
use arrow_flight::Ticket;
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::Deserialize;

use super::actions::at;
use super::output::Output;
use super::{Airport, binds, filters, msgpack};
use crate::service::{Messages, opening};
use crate::wire::Reader;
use crate::wire::status::bad_request;

/// DuckDB numbers virtual columns, such as a row id, from here.
const FIRST_VIRTUAL_COLUMN: u64 = 1 << 63;

/// The request of the action `endpoints`, which comes back as the ticket.
#[derive(Deserialize)]
struct Scan {
    descriptor: Bytes,
    parameters: Parameters,
}

#[derive(Deserialize)]
struct Parameters {
    table_function_parameters: Bytes,
    column_ids: Vec<u64>,
    json_filters: Bytes,
    #[serde(default)]
    at_unit: String,
    #[serde(default)]
    at_value: String,
}

impl Airport {
    pub(super) async fn do_get(self, reader: Reader) -> Result<Messages> {
        let Ticket { ticket } = opening(&self.runtime, reader.only_message()).await?;
        let Scan { descriptor, parameters } = msgpack::decode(&ticket)?;
        let at = at(parameters.at_unit, parameters.at_value);
        let mut call = self.call(&descriptor, &parameters.table_function_parameters, at).await?;
        let schema = self.runtime.describe(call.clone(), None).await?.schema;
        // A table has no bind, and its descriptor says which columns it was listed with.
        if !request(&call).reads_table() {
            self.confirm_columns(&schema)?;
        }

        // Airport reads columns by their place in the whole schema, whichever it asked for.
        let (mut wanted, mut sources) = (Vec::new(), vec![None; schema.fields().len()]);
        for &id in parameters.column_ids.iter().filter(|&&id| id < FIRST_VIRTUAL_COLUMN) {
            let source = usize::try_from(id).ok().and_then(|index| sources.get_mut(index));
            let source = source.ok_or_else(|| bad_request(format_args!("the scan has no column {id}")))?;
            if source.is_none() {
                *source = Some(wanted.len());
                wanted.push(id as usize);
            }
        }
        if let Some(filter) = filters::translate(&parameters.json_filters, &schema, &parameters.column_ids) {
            call = call.filter(filter);
        }
        let expected = schema.project(&wanted)?;
        let replies = self.runtime.exchange_scan(call.columns_at(wanted), stream::empty()).await?;
        // The scan binds again, and its source can change in between.
        binds::expect_same(&expected, replies.schema())?;
        let (mut output, schema) = Output::spread(replies.schema(), sources)?;
        let batches = replies.into_rows().map(move |batch| output.write(&output.plain(&batch?)?, &[]));
        Ok(stream::iter([Ok(schema)]).chain(batches).boxed())
    }
}
