//! An init request: the call that a stream serves, and the part that the stream plays in it.

use anabranch_core::filter::Filter;
use anabranch_core::front_end;
use anabranch_core::{Call, ExecutionId, Function, Kind, OrderBy, Paging, Result, Runtime, Sample};
use anabranch_values::same_columns;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use bytes::Bytes;

use crate::bind::Bind;
use crate::wire::{Record, Row, StreamWriter, Version, bad_request, schema_changed};

/// What an init reply says when nothing limits the streams.
const ANY_NUMBER_OF_STREAMS: usize = 99_999;

pub(crate) enum Role {
    /// Produces a share of a table function's rows.
    Scan,
    /// Answers batches, and leaves nothing behind.
    Exchange(SchemaRef),
    /// Answers batches, and leaves a state for a finalize.
    Input(SchemaRef),
    /// Produces a table-in-out function's last rows.
    Finalize,
    /// Opens or joins a buffering execution, whose input then comes in unary calls.
    Sink(SchemaRef),
    /// Produces a buffering function's result.
    Drain,
    /// The finalize of a function that has none.
    Nothing,
}

pub(crate) struct Init {
    pub(crate) call: Call,
    pub(crate) function: Function,
    pub(crate) role: Role,
    /// The execution to join, unless this stream starts one.
    pub(crate) execution: Option<ExecutionId>,
    pub(crate) substream: Option<Bytes>,
    opaque_data: Option<Vec<u8>>,
    /// The columns that the client was told to expect, after its projection.
    expected: Option<Schema>,
}

impl Init {
    pub(crate) async fn parse(
        runtime: &Runtime,
        request: &Record,
        version: Version,
        principal: &str,
    ) -> Result<Self> {
        let Bind { call, function, input_schema } =
            Bind::parse(runtime, &request.required(Record::record, "bind_call")?, principal).await?;
        let role = role(&function, request.text("phase")?.as_deref(), input_schema)?;
        // A client before 2.2 would take the first page for the whole answer.
        let mut call = with_hints(call, request)?.paging(if version >= Version::V2_2 {
            Paging::OnRequest
        } else {
            Paging::Joined
        });
        let mut expected = request.schema("output_schema")?.map(|schema| Schema::clone(&schema));
        let projects = front_end::request(&call).reads_table()
            || runtime
                .function(function.name())?
                .iter()
                .any(|overload| overload.metadata().projection_pushdown);
        if let Some(indices) = request.get::<Vec<usize>>("projection_ids")?.filter(|_| projects) {
            expected = expected.map(|schema| schema.project(&indices)).transpose().map_err(bad_request)?;
            call = call.columns_at(indices);
        }
        if let Some(snapshot) = request.get::<Bytes>("pushdown_filters")? {
            call = call.filter(Filter::from_ipc(snapshot, request.get("join_keys")?.unwrap_or_default()));
        }
        if request.get::<Vec<Bytes>>("split_tokens")?.is_some_and(|tokens| !tokens.is_empty()) {
            return Err(bad_request("this worker reads no splits"));
        }
        let opaque_data = request.blob("init_opaque_data")?.map(<[u8]>::to_vec);
        let (execution, substream) = (request.execution_id("execution_id")?, request.get("substream_id")?);
        Ok(Self { call, function, role, execution, substream, opaque_data, expected })
    }

    /// Of the rows that come on the stream itself, where others have ticks.
    pub(crate) fn input_schema(&self) -> Option<&SchemaRef> {
        if let Role::Exchange(input) | Role::Input(input) = &self.role { Some(input) } else { None }
    }

    pub(crate) fn joined(&self) -> Result<ExecutionId> {
        self.execution.ok_or_else(|| bad_request("a finalize needs an execution_id"))
    }

    /// The client reads our batches as what an earlier bind promised. A source can have changed since.
    pub(crate) fn check_schema(&self, ours: &Schema) -> Result<()> {
        if matches!(self.role, Role::Scan | Role::Exchange(_) | Role::Input(_) | Role::Drain)
            && self.expected.as_ref().is_some_and(|expected| !same_columns(expected.fields(), ours.fields()))
        {
            return Err(schema_changed(self.function.name()));
        }
        Ok(())
    }

    /// The header stream of the reply. `streams` is a scan's own limit; other calls wait for a permit.
    pub(crate) fn header(&self, execution: ExecutionId, streams: Option<usize>) -> Result<Vec<u8>> {
        let streams = streams.or(self.function.max_workers()).unwrap_or(ANY_NUMBER_OF_STREAMS);
        let header = Row::new()
            .with("execution_id", &execution.as_bytes()[..])
            .maybe("opaque_data", DataType::Binary, self.opaque_data.clone())
            .with("max_workers", i64::try_from(streams).unwrap_or(i64::MAX))
            .into_batch()?;
        let mut out = Vec::new();
        StreamWriter::whole(&header, &[], &mut out).map(|()| out)
    }
}

fn role(function: &Function, phase: Option<&str>, input: Option<SchemaRef>) -> Result<Role> {
    let (name, kind) = (function.name(), function.kind());
    Ok(match (kind, phase, input) {
        (Kind::Table, None, None) => Role::Scan,
        (Kind::Scalar, None, Some(input)) => Role::Exchange(input),
        (Kind::TableInOut, Some("INPUT"), Some(input)) if function.has_finalize() => Role::Input(input),
        (Kind::TableInOut | Kind::RowTransform, Some("INPUT"), Some(input)) => Role::Exchange(input),
        (Kind::TableInOut, Some("FINALIZE"), Some(_)) if function.has_finalize() => Role::Finalize,
        (Kind::TableInOut | Kind::RowTransform, Some("FINALIZE"), Some(_)) => Role::Nothing,
        (Kind::Buffering, Some("TABLE_BUFFERING"), Some(input)) => Role::Sink(input),
        (Kind::Buffering, Some("TABLE_BUFFERING_FINALIZE"), _) => Role::Drain,
        (_, phase, input) => {
            let phase = phase.map_or("no phase".to_owned(), |phase| format!("the phase {phase:?}"));
            let input = if input.is_some() { "an" } else { "no" };
            return Err(bad_request(format!(
                "the {kind} function `{name}` cannot start with {phase} and {input} input schema"
            )));
        }
    })
}

fn with_hints(mut call: Call, request: &Record) -> Result<Call> {
    if let Some(column) = request.text("order_by_column_name")? {
        let mut order = OrderBy::new(column);
        order.descending = request.text("order_by_direction")?.as_deref() == Some("DESC");
        order.nulls_first = request.text("order_by_null_order")?.as_deref() == Some("NULLS_FIRST");
        order.limit = request.get::<i64>("order_by_limit")?.and_then(|limit| limit.try_into().ok());
        call = call.order_by(order);
    }
    if let Some(percentage) = request.get("tablesample_percentage")? {
        call = call.sample(Sample::new(percentage, request.get("tablesample_seed")?));
    }
    Ok(call)
}
