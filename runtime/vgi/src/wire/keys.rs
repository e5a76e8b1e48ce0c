//! The control keys in a batch's metadata, to and from the core's types.

use std::time::{Duration, SystemTime};

use anabranch_core::filter::Delta;
use anabranch_core::front_end::snake_case;
use anabranch_core::{CacheControl, CacheScope, Error, ErrorKind, Input, Log, Reply, Result, Validators};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, SecondsFormat, Utc};

use super::{Frame, bad_request};

pub(crate) type Metadata = Vec<(String, String)>;

const STATUS: &str = "vgi.status";
const MAX_DELTA_BASE64: usize = 24 << 20;
const MAX_ERROR_BYTES: usize = 16 << 10;

pub(crate) fn is_cancel(frame: &Frame) -> bool {
    frame.get("vgi_rpc.cancel").is_some()
}

/// The messages that a producer's tick stands for.
pub(crate) fn tick(frame: &Frame) -> Result<Vec<Input>> {
    if frame.batch.num_rows() > 0 {
        return Err(bad_request("this stream takes ticks, and no rows"));
    }
    Ok(steering(frame)?.chain([Input::Resume]).collect())
}

/// The messages that an exchange's input stands for.
pub(crate) fn input(frame: &Frame) -> Result<Vec<Input>> {
    let last = match frame.get(STATUS) {
        None => Input::Batch(frame.batch.clone()),
        Some("CONTINUE") if frame.batch.num_rows() == 0 => Input::Resume,
        Some("CONTINUE") => return Err(bad_request("a CONTINUE must carry no rows")),
        Some(other) => return Err(bad_request(format!("{other:?} is not a status that an input can have"))),
    };
    Ok(steering(frame)?.chain([last]).collect())
}

fn steering(frame: &Frame) -> Result<impl Iterator<Item = Input> + use<>> {
    let delta = frame.get("vgi_pushdown_filters").map(delta).transpose()?;
    Ok(delta.map(Input::Filters).into_iter().chain(validators(frame).map(Input::Validators)))
}

fn delta(text: &str) -> Result<Delta> {
    if text.len() > MAX_DELTA_BASE64 {
        return Err(Error::new(
            ErrorKind::ResourceExhausted,
            "filter_too_large",
            "a filter delta is at most 24 MiB of base64",
        ));
    }
    let bytes = BASE64_STANDARD
        .decode(text)
        .map_err(|error| bad_request(format!("a filter delta is not base64: {error}")))?;
    Ok(Delta::from_ipc(bytes.into()))
}

/// As in HTTP, a time that cannot be read makes the request unconditional.
pub(crate) fn validators(frame: &Frame) -> Option<Validators> {
    let since =
        frame.get("vgi.cache.if_modified_since").and_then(|text| DateTime::parse_from_rfc3339(text).ok());
    Validators::new(frame.get("vgi.cache.if_none_match").map(str::to_owned), since.map(SystemTime::from))
}

pub(crate) fn of_reply(reply: &Reply) -> Metadata {
    let mut metadata = reply.cache.as_deref().map(of_cache).unwrap_or_default();
    if let Some(parents) = &reply.parent_rows {
        let bytes: Vec<_> = parents.values().iter().flat_map(|row| row.to_le_bytes()).collect();
        metadata.push(("vgi_rpc.parent_row#b64".into(), BASE64_STANDARD.encode(bytes)));
    }
    if reply.more {
        metadata.push((STATUS.into(), "HAVE_MORE_OUTPUT".into()));
    }
    metadata
}

fn of_cache(cache: &CacheControl) -> Metadata {
    let seconds = |duration: Option<Duration>| duration.map(|duration| duration.as_secs().to_string());
    let time = |time: Option<SystemTime>| {
        time.map(|time| DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::AutoSi, true))
    };
    let flag = |set: bool| set.then(|| "1".to_owned());
    let scope = if cache.scope == CacheScope::Catalog { "catalog" } else { "transaction" };
    let pairs = [
        ("ttl", seconds(cache.ttl)),
        ("expires", time(cache.expires)),
        ("no_store", flag(cache.no_store)),
        ("scope", Some(scope.to_owned())),
        ("etag", cache.etag.clone()),
        ("last_modified", time(cache.last_modified)),
        ("revalidatable", flag(cache.revalidatable)),
        ("stale_while_revalidate", seconds(cache.stale_while_revalidate)),
        ("stale_if_error", seconds(cache.stale_if_error)),
        ("not_modified", flag(cache.not_modified)),
        ("partition_scope", flag(cache.partition_scope)),
        ("per_value", flag(cache.per_value)),
    ];
    pairs.into_iter().filter_map(|(key, value)| Some((format!("vgi.cache.{key}"), value?))).collect()
}

pub(super) fn of_log(log: &Log) -> Metadata {
    log_keys(&shouted(log.level), &log.message)
}

pub(super) fn of_filler() -> Metadata {
    log_keys("TRACE", "")
}

pub(super) fn of_error(error: &Error) -> Metadata {
    let text = error.to_string();
    let text = &text[..text.floor_char_boundary(MAX_ERROR_BYTES)];
    let extra = serde_json::json!({ "exception_type": "AnabranchError", "exception_message": text });
    let mut metadata = log_keys("EXCEPTION", text);
    metadata.extend([
        ("vgi_rpc.log_extra".into(), extra.to_string()),
        ("vgi_rpc.error_code".into(), shouted(error.kind())),
    ]);
    // These reasons are named after the protocol's own kinds of error.
    if error.reason() == "method_not_implemented" || error.reason().starts_with("protocol_") {
        metadata.push(("vgi_rpc.error_kind".into(), error.reason().into()));
    }
    metadata
}

/// The protocol's name for one of the core's variants.
pub(crate) fn shouted(variant: impl std::fmt::Debug) -> String {
    snake_case(variant).to_uppercase()
}

fn log_keys(level: &str, message: &str) -> Metadata {
    vec![("vgi_rpc.log_level".into(), level.into()), ("vgi_rpc.log_message".into(), message.into())]
}
