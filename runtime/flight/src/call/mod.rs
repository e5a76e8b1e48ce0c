//! A call on the wire, and the core's [`Call`].

pub(crate) mod attach;
mod hints;
pub(crate) mod secret;
pub(crate) mod value;

use std::time::Duration;

use anabranch_core::filter::Filter;
use anabranch_core::front_end::{self, Columns, TableName};
use anabranch_core::{Call, Error, OnError, Result, Sample, Validators};
use anabranch_proto::v1;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::cache;
use crate::wire::status::{arrow_error, bad_request};

/// A call, and what the client knows of an answer to it that it has kept.
pub(crate) struct Asked {
    pub(crate) call: Call,
    pub(crate) validators: Option<Validators>,
}

impl Asked {
    /// The call, where its answer is not one that a validator could stand for.
    pub(crate) fn unconditional(self) -> Result<Call> {
        self.validators.is_none().then_some(self.call).ok_or_else(|| {
            bad_request("a call has validators only for a scan on one stream; send others as app_metadata")
        })
    }
}

/// The call that a client asks for. `home` names the catalog that has every function.
pub(crate) fn from_wire(wire: v1::Call, home: &str, max_bytes: usize) -> Result<Asked> {
    // Every field is named, so that a new one cannot be ignored by accident.
    let v1::Call {
        function,
        arguments,
        arrow_arguments,
        columns,
        parent_row,
        max_workers,
        filters,
        join_keys,
        settings,
        arrow_settings,
        secrets,
        order_by,
        sample,
        at,
        group_by,
        copy,
        if_none_match,
        if_modified_since,
        deadline,
        job,
        on_error,
        max_errors,
        progress,
        attach,
        table,
    } = wire;
    let call = match table {
        None => check_name(&function).map(|()| Call::new(function))?,
        Some(_) if !function.is_empty() => {
            return Err(bad_request("a call has a `function` or a `table`, not both"));
        }
        Some(v1::TableRef { schema, name, fingerprint }) if fingerprint.is_empty() => {
            Call::table(schema, name)
        }
        Some(v1::TableRef { schema, name, fingerprint }) => {
            Call::table(schema, name).fingerprint(fingerprint)
        }
    };
    let attach = attach.map(|attach| attach::from_wire(attach, home, max_bytes)).transpose()?;
    let mut call = attach.into_iter().fold(call, Call::attach).parent_row(parent_row).group_by(group_by);
    for (name, value) in value::from_row("arrow_arguments", &arrow_arguments, max_bytes)? {
        call = if name.is_empty() { call.positional(value) } else { call.arg(name, value) };
    }
    for (name, value) in value::from_untyped("argument", &arguments, value::MAX_CELLS)? {
        call = call.arg(name, value);
    }
    let typed_settings = value::from_row("arrow_settings", &arrow_settings, max_bytes)?;
    for (name, value) in
        typed_settings.into_iter().chain(value::from_untyped("setting", &settings, value::MAX_CELLS)?)
    {
        call = call.setting(name, value);
    }
    call = secret::from_wire(secrets, max_bytes)?.into_iter().fold(call, Call::secret);
    if !columns.is_empty() {
        call = call.columns(columns);
    }
    if max_workers > 0 {
        call = call.max_workers(usize::try_from(max_workers).unwrap_or(usize::MAX));
    }
    if deadline != 0.0 {
        let deadline = Duration::try_from_secs_f64(deadline);
        call =
            call.deadline(deadline.map_err(|_| bad_request("`deadline` is a number of seconds above zero"))?);
    }
    if !job.is_empty() {
        call = call.job(job);
    }
    if !on_error.is_empty() {
        call = call.on_error(on_error.parse()?);
    }
    if !max_errors.is_empty() {
        call = call.max_errors(max_errors.parse()?);
    }
    if progress {
        call = front_end::with_progress(call);
    }
    if !filters.is_empty() {
        call = call.filter(Filter::from_ipc(filters, join_keys));
    } else if !join_keys.is_empty() {
        return Err(bad_request("`join_keys` need `filters` that refer to them"));
    }
    if let Some(order_by) = order_by {
        call = call.order_by(hints::order_by_from_wire(order_by)?);
    }
    if let Some(sample) = sample {
        call = call.sample(Sample::new(sample.percentage, sample.seed));
    }
    if let Some(at) = at {
        call = call.at(hints::at_from_wire(at)?);
    }
    if let Some(copy) = copy {
        call = call.copy(hints::copy_from_wire(copy, max_bytes)?);
    }
    Ok(Asked { call, validators: cache::validators_from_wire(if_none_match, &if_modified_since)? })
}

/// A call as a client sends it. Its values travel as Arrow, and so keep their types.
pub(crate) fn to_wire(call: &Call) -> Result<v1::Call> {
    let request = front_end::request(call);
    // On the wire, no columns and no workers would mean that nothing was asked.
    let columns = match &request.columns {
        None => Vec::new(),
        Some(Columns::Named(names)) if !names.is_empty() => names.clone(),
        Some(_) => return Err(Error::invalid("a call over Flight asks for one or more columns, by name")),
    };
    if request.max_workers == Some(0) {
        return Err(Error::invalid("max_workers must be at least 1"));
    }
    if request.deadline == Some(Duration::ZERO) {
        return Err(Error::invalid("a deadline must be above zero"));
    }
    if request.job.as_ref().is_some_and(String::is_empty) {
        return Err(Error::invalid("a job's name cannot be empty"));
    }
    let (filters, join_keys) = request.filter.as_ref().map(Filter::to_ipc).transpose()?.unwrap_or_default();
    let arguments =
        request.arguments.iter().map(|(name, value)| (name.as_deref().unwrap_or_default(), value));
    let table = request.table.clone().map(|TableName { schema, name, fingerprint }| v1::TableRef {
        schema,
        name,
        fingerprint: fingerprint.unwrap_or_default(),
    });
    Ok(v1::Call {
        function: if table.is_some() { String::new() } else { request.function.clone() },
        table,
        attach: request.attach.as_ref().map(attach::to_wire).transpose()?,
        arrow_arguments: value::to_row(arguments)?,
        arrow_settings: value::to_row(request.settings.iter().map(|(name, value)| (name.as_str(), value)))?,
        secrets: secret::to_wire(call.secrets())?,
        columns,
        parent_row: request.parent_row,
        max_workers: request.max_workers.unwrap_or(0) as u64,
        deadline: request.deadline.map_or(0.0, |deadline| deadline.as_secs_f64().min(1e9)),
        job: request.job.clone().unwrap_or_default(),
        on_error: if request.on_error == OnError::Fail {
            String::new()
        } else {
            request.on_error.to_string()
        },
        max_errors: request.max_errors.map(|most| most.to_string()).unwrap_or_default(),
        progress: request.progress,
        filters,
        join_keys,
        group_by: request.group_by.clone(),
        order_by: request.order_by.clone().map(hints::order_by_to_wire),
        sample: request.sample.map(|Sample { percentage, seed, .. }| v1::Sample { percentage, seed }),
        at: request.at.clone().map(hints::at_to_wire),
        copy: request.copy.clone().map(hints::copy_to_wire).transpose()?,
        ..v1::Call::default()
    })
}

/// An unknown name is quoted in its error. A request in the place of one, in either encoding, may hold secrets.
fn check_name(function: &str) -> Result<()> {
    match function.chars().next() {
        None => Err(bad_request("a call needs a `function`")),
        Some('{' | '\n') => Err(bad_request("a whole request stands where a function's name belongs")),
        Some(_) => Ok(()),
    }
}

pub(crate) fn read_stream(
    field: &str,
    stream: &[u8],
    max_bytes: usize,
) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    anabranch_ipc::read_stream(stream, max_bytes).map_err(|error| {
        let error = arrow_error(error);
        Error::new(error.kind(), error.reason(), format_args!("`{field}`: {}", error.message()))
    })
}
