//! DuckDB's settings for jobs and row errors. They hold for a whole session, so each touches only the functions that
//! it suits.

use anabranch_core::{Call, Function, Kind, OnError, Param, Result, Value};
use arrow::datatypes::DataType;

const JOB: &str = "anabranch_job";
const ON_ERROR: &str = "anabranch_on_error";
const MAX_ERRORS: &str = "anabranch_max_errors";

const SETTINGS: [(&str, &str); 3] = [
    (JOB, "Records the answers of scalars and row transforms under this name, and reuses them."),
    (ON_ERROR, "What a row that fails gives: `column` for a row transform, `null` for a scalar, or `fail`."),
    (MAX_ERRORS, "How many rows may fail before the query does, such as 100 or '5%'."),
];

/// Those that DuckDB is to send with a call of this function, beside its own. It refuses a call while one
/// has no value, so each has a default.
pub(crate) fn of(function: &Function) -> impl Iterator<Item = Param> + use<> {
    let settings = SETTINGS.map(|(name, doc)| {
        Param::constant(name, Some(DataType::Utf8), false).with_default("").with_doc(doc).setting()
    });
    function.kind().has_independent_rows().then_some(settings).into_iter().flatten()
}

/// Applies one of the session's settings, whether it is ours or a function's. Empty text is none.
pub(crate) fn apply(call: Call, kind: Kind, name: &str, value: Value) -> Result<Call> {
    if SETTINGS.iter().all(|(ours, _)| *ours != name) {
        return Ok(call.setting(name, value));
    }
    let text = value.to_string();
    Ok(match name {
        _ if text.is_empty() || !kind.has_independent_rows() => call,
        JOB => call.job(text),
        MAX_ERRORS => call.max_errors(text.parse()?),
        // A scalar in SQL has no second column.
        _ => match (text.parse()?, kind) {
            (on_error @ OnError::Null, Kind::Scalar) | (on_error @ OnError::Column, Kind::RowTransform) => {
                call.on_error(on_error)
            }
            _ => call,
        },
    })
}
