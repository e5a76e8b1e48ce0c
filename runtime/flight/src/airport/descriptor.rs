//! The path by which Airport names a listed function or table.
//!
//! Airport puts that path, and a schema's name, in a header. gRPC aborts DuckDB's whole process on a header that is
//! not printable ASCII.

use anabranch_core::Result;
use arrow_flight::FlightDescriptor;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use prost::Message;

use crate::wire::status::bad_request;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub(super) fn fits_in_header(name: &str) -> bool {
    name.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}

pub(super) fn of<'a>(path: impl IntoIterator<Item = &'a str>) -> FlightDescriptor {
    FlightDescriptor::new_path(
        path.into_iter().map(|part| utf8_percent_encode(part, ESCAPED).to_string()).collect(),
    )
}

pub(super) fn path(descriptor: &[u8]) -> Result<Vec<String>> {
    let FlightDescriptor { path, .. } = FlightDescriptor::decode(descriptor).map_err(bad_request)?;
    path.iter()
        .map(|part| percent_decode_str(part).decode_utf8().map(Into::into).map_err(bad_request))
        .collect()
}
