//! A catalog with an option of each common type, and one with an option that is required.

use anabranch::arrow::array::RecordBatch;
use anabranch::arrow::datatypes::DataType::{self, *};
use anabranch::arrow::datatypes::{Schema as Columns, TimeUnit};
use anabranch::catalog::{Catalog, MAIN, Schema};
use anabranch::{
    AttachOptions, Bind, Context, Function, Output, Param, Result, RowValue, TableFunction, Value,
};

use crate::columns::{batch, schema};

const ECHO: &str = "echo_attach_options";

pub fn function() -> Function {
    Function::table(ECHO, Echo).with_description("Gives the attach options, as one row.")
}

#[derive(RowValue)]
struct Pair {
    a: i64,
    b: String,
}

pub fn catalogs() -> [Catalog; 2] {
    let pair = Value::of(Pair { a: 1, b: "x".into() }).expect("it fits");
    let list = Value::of(Box::<[i64]>::from([1, 2, 3])).expect("it fits");
    let moment = |zone: Option<&str>| Timestamp(TimeUnit::Microsecond, zone.map(Into::into));
    let options: [(&str, DataType, Value); _] = [
        ("bool", Boolean, true.into()),
        ("int8", Int8, (-8).into()),
        ("int16", Int16, (-16).into()),
        ("int32", Int32, (-32).into()),
        ("int64", Int64, (-64).into()),
        ("uint8", UInt8, 8.into()),
        ("uint16", UInt16, 16.into()),
        ("uint32", UInt32, 32.into()),
        ("uint64", UInt64, 64.into()),
        ("float32", Float32, 1.5.into()),
        ("float64", Float64, 2.5.into()),
        ("string", Utf8, "hello".into()),
        ("blob", Binary, vec![0_u8, 1].into()),
        ("date", Date32, "2026-01-02".into()),
        ("time", Time64(TimeUnit::Microsecond), "03:04:05".into()),
        ("timestamp", moment(None), "2026-01-02 03:04:05".into()),
        ("timestamp_tz", moment(Some("UTC")), "2026-01-02 03:04:05Z".into()),
        ("decimal", Decimal128(18, 4), "1.25".into()),
        ("list", DataType::new_list(Int64, true), list),
        ("struct", Struct(schema([("a", Int64), ("b", Utf8)]).fields), pair),
    ];
    let option = |name: &str, data_type| Param::constant(name, Some(data_type), false);
    let options = options.map(|(name, it, default)| option(&format!("opt_{name}"), it).with_default(default));
    let required = [option("api_key", Utf8), option("region", Utf8).with_default("us-east-1")];
    let echoing = |name| Catalog::new(name).with_schema(Schema::new(MAIN).with_function(ECHO));
    [
        options.into_iter().fold(echoing("attach_options"), Catalog::with_option),
        required.into_iter().fold(echoing("attach_options_required"), Catalog::with_option),
    ]
}

struct Echo;

fn row(options: &AttachOptions) -> Result<RecordBatch> {
    batch(options.iter().map(|(name, value)| (name, value.array().clone())))
}

impl TableFunction for Echo {
    type Args = ();
    /// Whether the row is still to come.
    type Piece = bool;

    async fn bind(&self, bind: &mut Bind<()>) -> Result<Columns> {
        Ok(Columns::clone(row(bind.attach_options())?.schema_ref()))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<bool>> {
        Ok(vec![true])
    }

    async fn next(&self, cx: &Context<()>, is_due: &mut bool) -> Result<Option<Output>> {
        std::mem::take(is_due).then(|| row(cx.attach_options()).map(Output::new)).transpose()
    }
}
