//! The extension types that the runtime knows. Their values mean something else than their storage does.

use std::fmt;

use arrow::datatypes::{DataType, Field, FieldRef};

const GEOMETRIES: [&str; 8] =
    ["wkb", "wkt", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon"];
const UNORDERED: [&str; 4] =
    ["arrow.fixed_shape_tensor", "arrow.variable_shape_tensor", "pandas.period", "pandas.interval"];

/// A field's extension type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension<'a> {
    /// A Boolean in a byte, of which all but 0 are true.
    Bool8,
    /// 16 bytes, in the order of the text.
    Uuid,
    /// Text.
    Json,
    /// DuckDB's signed integer of 16 bytes, least significant first.
    HugeInt,
    /// The same, unsigned.
    UHugeInt,
    /// DuckDB's time of day with an offset.
    TimeTz,
    /// DuckDB's string of bits, which it orders by the stored bytes.
    Bit,
    /// DuckDB's integer of any size, whose stored bytes are in the order of the numbers.
    BigNum,
    /// A GeoArrow shape.
    Geometry(&'a str),
    /// A type of which we know only that values are equal when their storage is.
    Unordered(&'a str),
    /// An `arrow.opaque` that is not one of those, or a name of Arrow's own on the wrong storage.
    Unknown(&'a str),
}

impl<'a> Extension<'a> {
    /// The field's own extension type. One that somebody else has defined counts as its storage, as Arrow advises.
    pub fn of(field: &'a Field) -> Option<Self> {
        use DataType::*;
        let name = field.extension_type_name()?;
        let storage = match field.data_type() {
            Dictionary(_, values) => values,
            storage => storage,
        };
        Some(match (name, storage) {
            ("arrow.bool8", Int8) => Self::Bool8,
            ("arrow.uuid", FixedSizeBinary(16)) => Self::Uuid,
            ("arrow.json", Utf8 | LargeUtf8 | Utf8View) => Self::Json,
            ("arrow.opaque", _) => match (duckdb_name(field).as_deref(), storage) {
                (Some("hugeint"), FixedSizeBinary(16)) => Self::HugeInt,
                (Some("uhugeint"), FixedSizeBinary(16)) => Self::UHugeInt,
                (Some("time_tz"), FixedSizeBinary(8)) => Self::TimeTz,
                (Some("bit"), Binary | LargeBinary | BinaryView) => Self::Bit,
                (Some("bignum"), Binary | LargeBinary | BinaryView) => Self::BigNum,
                _ => Self::Unknown(name),
            },
            _ if name.strip_prefix("geoarrow.").is_some_and(|shape| GEOMETRIES.contains(&shape)) => {
                Self::Geometry(name)
            }
            _ if UNORDERED.contains(&name) => Self::Unordered(name),
            ("arrow.bool8" | "arrow.uuid" | "arrow.json", _) => Self::Unknown(name),
            _ => return None,
        })
    }

    /// The first extension type that passes a test, in a field or at any depth within it.
    pub fn find(field: &'a Field, test: fn(Self) -> bool) -> Option<Self> {
        let within = || children(field.data_type()).into_iter().find_map(|child| Self::find(child, test));
        Self::of(field).filter(|&own| test(own)).or_else(within)
    }

    /// Whether the storage is the type's standard form as text or bytes, and so may be read as that.
    pub fn is_readable_as_stored(self) -> bool {
        matches!(self, Self::Uuid | Self::Json | Self::Geometry(_))
    }

    /// Whether nothing can be said of its values, not even which are equal.
    pub fn is_unknown(self) -> bool {
        matches!(self, Self::Unknown(_))
    }

    /// A `TimeTz` as a number that orders by the time in UTC, and then by the offset.
    pub fn time_tz_order(stored: [u8; 8]) -> u64 {
        // The low 24 bits count seconds westward, and the others microseconds of local time.
        let bits = u64::from_le_bytes(stored);
        bits.wrapping_add(((bits & 0xff_ffff) * 1_000_000) << 24)
    }
}

/// The fields directly within a type, in the order of an array's children.
pub fn children(data_type: &DataType) -> Vec<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        Dictionary(_, values) => children(values),
        _ => Vec::new(),
    }
}

/// A nested type with other [`children`]. It must have some, and not be a dictionary.
pub fn with_children(data_type: &DataType, fields: Vec<FieldRef>) -> DataType {
    use DataType::*;
    let first = fields[0].clone();
    match data_type {
        List(_) => List(first),
        LargeList(_) => LargeList(first),
        ListView(_) => ListView(first),
        LargeListView(_) => LargeListView(first),
        FixedSizeList(_, size) => FixedSizeList(first, *size),
        Map(_, is_sorted) => Map(first, *is_sorted),
        Union(old, mode) => Union(old.iter().map(|(id, _)| id).zip(fields).collect(), *mode),
        RunEndEncoded(..) => RunEndEncoded(first, fields[1].clone()),
        _ => Struct(fields.into()),
    }
}

/// Whether a field, or one at any depth within it, has a type that passes a test.
pub fn has_type(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => has_type(values, test),
        _ => test(data_type) || children(data_type).iter().any(|child| has_type(child.data_type(), test)),
    }
}

/// DuckDB's name for a type that it sends as `arrow.opaque`.
fn duckdb_name(field: &Field) -> Option<String> {
    let metadata: serde_json::Value = serde_json::from_str(field.extension_type_metadata()?).ok()?;
    metadata["type_name"].as_str().filter(|_| metadata["vendor_name"] == "DuckDB").map(str::to_owned)
}

/// SQL's name for the type, or else Arrow's.
impl fmt::Display for Extension<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool8 => "BOOLEAN",
            Self::Uuid => "UUID",
            Self::Json => "JSON",
            Self::HugeInt => "HUGEINT",
            Self::UHugeInt => "UHUGEINT",
            Self::TimeTz => "TIMETZ",
            Self::Bit => "BIT",
            Self::BigNum => "BIGNUM",
            Self::Geometry(name) | Self::Unordered(name) | Self::Unknown(name) => name,
        })
    }
}
