//! A call's order, sample, point in history and COPY file.

use anabranch_core::{At, CopyFile, OrderBy, Result};
use anabranch_proto::v1;
use anabranch_proto::v1::value::Kind;

use super::read_stream;
use crate::wire::schema_bytes;
use crate::wire::status::bad_request;

pub(super) fn order_by_from_wire(wire: v1::OrderBy) -> Result<OrderBy> {
    let v1::OrderBy { column, descending, nulls_first, limit } = wire;
    if column.is_empty() {
        return Err(bad_request("`order_by` needs a `column`"));
    }
    let mut order = OrderBy::new(column);
    (order.descending, order.nulls_first, order.limit) = (descending, nulls_first, limit);
    Ok(order)
}

pub(super) fn order_by_to_wire(order: OrderBy) -> v1::OrderBy {
    let OrderBy { column, descending, nulls_first, limit, .. } = order;
    v1::OrderBy { column, descending, nulls_first, limit }
}

pub(super) fn at_from_wire(v1::At { unit, value }: v1::At) -> Result<At> {
    let value = match value.and_then(|value| value.kind).filter(|_| !unit.is_empty()) {
        Some(Kind::Text(text)) => text,
        Some(Kind::Int(number)) => number.to_string(),
        Some(Kind::Uint(number)) => number.to_string(),
        Some(Kind::Float(number)) => number.to_string(),
        _ => return Err(bad_request("`at` needs a `unit`, and a `value` that is text or a number")),
    };
    Ok(At::new(unit, value))
}

pub(super) fn at_to_wire(At { unit, value, .. }: At) -> v1::At {
    v1::At { unit, value: Some(Kind::Text(value).into()) }
}

pub(super) fn copy_from_wire(wire: v1::CopyFile, max_bytes: usize) -> Result<CopyFile> {
    let v1::CopyFile { format, path, expected_schema } = wire;
    if format.is_empty() || path.is_empty() {
        return Err(bad_request("`copy` needs a `format` and a `path`"));
    }
    if expected_schema.is_empty() {
        return Ok(CopyFile::writing(format, path));
    }
    Ok(CopyFile::reading(format, path, read_stream("expected_schema", &expected_schema, max_bytes)?.0))
}

pub(super) fn copy_to_wire(CopyFile { format, path, expected_schema, .. }: CopyFile) -> Result<v1::CopyFile> {
    let expected_schema = expected_schema.as_deref().map(schema_bytes).transpose()?.unwrap_or_default();
    Ok(v1::CopyFile { format, path, expected_schema })
}
