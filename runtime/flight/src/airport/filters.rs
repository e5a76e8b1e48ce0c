//! From DuckDB's expressions, as JSON, to advisory predicates.
//!
//! DuckDB applies every filter again, so to skip one is always safe. Each is translated exactly or not at all.

use std::sync::Arc;

use anabranch_core::filter::{Expr, Filter, Literal, col};
use anabranch_core::front_end::accepts_filter;
use anabranch_values::cast_strictly;
use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringArray, UInt64Array,
};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Document {
    filters: Vec<Value>,
    column_binding_names_by_index: Vec<String>,
}

/// As much of `json` as is sure to mean the same here. `column_ids` are the columns that the scan is to give.
pub(super) fn translate(json: &[u8], schema: &Schema, column_ids: &[u64]) -> Option<Filter> {
    // What holds a NaN is not JSON.
    let Document { filters, column_binding_names_by_index: names } = serde_json::from_slice(json).ok()?;
    let scope = Scope { schema, names: &names, column_ids };
    let conditions: Vec<_> = filters.iter().filter_map(|node| scope.condition(node)).collect();
    let numbered = (!conditions.is_empty()).then_some(conditions)?.into_iter().enumerate();
    let filter = numbered.fold(Filter::new(), |filter, (id, expr)| filter.advisory(id.to_string(), expr));
    // One that is past a limit would fail the call.
    accepts_filter(schema, &filter).then_some(filter)
}

struct Scope<'a> {
    schema: &'a Schema,
    /// The columns that DuckDB meant to read when it chose the filters, under the query's aliases.
    names: &'a [String],
    /// The same columns in the same order, less those that it has since found no use for.
    column_ids: &'a [u64],
}

impl Scope<'_> {
    fn condition(&self, node: &Value) -> Option<Expr> {
        let children = node["children"].as_array().map_or(&[][..], Vec::as_slice);
        let each = || children.iter().map(|child| self.condition(child)).collect::<Option<Vec<_>>>();
        match (node["type"].as_str()?, children) {
            ("CONJUNCTION_AND", _) => each()?.into_iter().reduce(Expr::and),
            ("CONJUNCTION_OR", _) => each()?.into_iter().reduce(Expr::or),
            ("OPERATOR_NOT", [inner]) => Some(!self.condition(inner)?),
            ("OPERATOR_IS_NULL", [input]) => Some(col(self.column(input)?.name()).is_null()),
            ("OPERATOR_IS_NOT_NULL", [input]) => Some(col(self.column(input)?.name()).is_not_null()),
            ("COMPARE_IN", [input, members @ ..]) => self.membership(input, members),
            ("COMPARE_NOT_IN", [input, members @ ..]) => Some(!self.membership(input, members)?),
            ("COMPARE_BETWEEN", _) => self.between(node),
            ("BOUND_COLUMN_REF", _) => Some(col(self.column(node)?.name()).eq(true)),
            ("BOUND_FUNCTION", [text, part]) if text["return_type"]["id"] == "VARCHAR" => {
                let (text, part) = self.operands(text, part)?;
                match node["name"].as_str()? {
                    "prefix" => Some(text.starts_with(part)),
                    "suffix" => Some(text.ends_with(part)),
                    "contains" => Some(text.contains(part)),
                    _ => None,
                }
            }
            (operator, _) => self.comparison(operator, &node["left"], &node["right"]),
        }
    }

    fn comparison(&self, operator: &str, left: &Value, right: &Value) -> Option<Expr> {
        let swapped = || self.operands(right, left).map(|(right, left)| (left, right));
        let (left, right) = self.operands(left, right).or_else(swapped)?;
        Some(match operator {
            "COMPARE_EQUAL" => left.eq(right),
            "COMPARE_NOTEQUAL" => left.ne(right),
            "COMPARE_LESSTHAN" => left.lt(right),
            "COMPARE_LESSTHANOREQUALTO" => left.le(right),
            "COMPARE_GREATERTHAN" => left.gt(right),
            "COMPARE_GREATERTHANOREQUALTO" => left.ge(right),
            "COMPARE_DISTINCT_FROM" => left.is_distinct_from(right),
            "COMPARE_NOT_DISTINCT_FROM" => left.is_not_distinct_from(right),
            _ => return None,
        })
    }

    fn between(&self, node: &Value) -> Option<Expr> {
        let (input, lower) = self.operands(&node["input"], &node["lower"])?;
        let above = if node["lower_inclusive"].as_bool()? { input.ge(lower) } else { input.gt(lower) };
        let (input, upper) = self.operands(&node["input"], &node["upper"])?;
        Some(above.and(if node["upper_inclusive"].as_bool()? { input.le(upper) } else { input.lt(upper) }))
    }

    fn membership(&self, input: &Value, members: &[Value]) -> Option<Expr> {
        let field = self.column(input)?;
        let members = members.iter().map(|member| constant(member, field).map(Some));
        Some(col(field.name()).is_in_array(ArrayRef::array(members.collect::<Option<_>>()?).ok()?))
    }

    /// A column, and a constant of its type.
    fn operands(&self, column: &Value, other: &Value) -> Option<(Expr, Expr)> {
        let field = self.column(column)?;
        Some((col(field.name()), constant(other, field)?.into()))
    }

    /// The column that a node refers to. Its name alone proves nothing, since an alias such as `t(b, a)` can give
    /// it another's. So its place and its type must leave only one column that it can be.
    fn column(&self, node: &Value) -> Option<&Field> {
        if node["type"] != "BOUND_COLUMN_REF" || node["depth"] != 0 {
            return None;
        }
        let place = usize::try_from(node["binding"]["column_index"].as_u64()?).ok()?;
        let name = self.names.get(place)?;
        let dropped = self.names.len().checked_sub(self.column_ids.len())?;
        let ids = self.column_ids.iter().take(place + 1).skip(place.saturating_sub(dropped));
        let fields = ids.map(|&id| self.schema.fields().get(usize::try_from(id).ok()?));
        let mut fields = fields.collect::<Option<Vec<_>>>()?;
        fields.retain(|field| duckdb_type(field).is_none_or(|id| node["return_type"]["id"] == id));
        let [field] = fields[..] else { return None };
        let is_unique = self.schema.fields().iter().filter(|other| other.name() == name).count() == 1;
        (field.name() == name && is_unique && has_type(&node["return_type"], field)).then_some(field.as_ref())
    }
}

/// DuckDB's name for a column's type, if it reads the values as they are.
fn duckdb_type(field: &Field) -> Option<&'static str> {
    use DataType::*;
    Some(match field.data_type() {
        _ if field.extension_type_name().is_some() => return None,
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INTEGER",
        Int64 => "BIGINT",
        UInt8 => "UTINYINT",
        UInt16 => "USMALLINT",
        UInt32 => "UINTEGER",
        UInt64 => "UBIGINT",
        Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Decimal128(..) => "DECIMAL",
        Utf8 | LargeUtf8 | Utf8View => "VARCHAR",
        Date32 => "DATE",
        Timestamp(TimeUnit::Second, None) => "TIMESTAMP_S",
        Timestamp(TimeUnit::Millisecond, None) => "TIMESTAMP_MS",
        Timestamp(TimeUnit::Microsecond, None) => "TIMESTAMP",
        Timestamp(TimeUnit::Nanosecond, None) => "TIMESTAMP_NS",
        Timestamp(TimeUnit::Microsecond, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        _ => return None,
    })
}

/// Whether a type is the field's, with nothing added such as a collation.
fn has_type(described: &Value, field: &Field) -> bool {
    let details = &described["type_info"];
    duckdb_type(field).is_some_and(|id| described["id"] == id)
        && match *field.data_type() {
            DataType::Decimal128(width, scale) => details["width"] == width && details["scale"] == scale,
            _ => details.is_null(),
        }
}

/// A constant of the field's own type, other than NULL.
fn constant(node: &Value, field: &Field) -> Option<ArrayRef> {
    let constant = &node["value"];
    if node["type"] != "VALUE_CONSTANT" || constant["is_null"] != false || !has_type(&constant["type"], field)
    {
        return None;
    }
    let value = &constant["value"];
    let widest: ArrayRef = match *field.data_type() {
        DataType::Boolean => Arc::new(BooleanArray::from(vec![value.as_bool()?])),
        DataType::UInt64 => Arc::new(UInt64Array::from(vec![value.as_u64()?])),
        DataType::Float32 | DataType::Float64 => Arc::new(Float64Array::from(vec![value.as_f64()?])),
        DataType::Decimal128(width, scale) => {
            let halves =
                || Some(i128::from(value["upper"].as_i64()?) << 64 | i128::from(value["lower"].as_u64()?));
            let unscaled = value.as_i64().map(i128::from).or_else(halves)?;
            Arc::new(Decimal128Array::from(vec![unscaled]).with_precision_and_scale(width, scale).ok()?)
        }
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
            Arc::new(StringArray::from(vec![value.as_str()?]))
        }
        _ => Arc::new(Int64Array::from(vec![value.as_i64()?])),
    };
    cast_strictly(&widest, field.data_type()).ok()
}
