//! The catalog `shop`, which each test fills, and the functions behind its tables.

use std::sync::{Arc, LazyLock, Mutex};

use anabranch::arrow::array::{ArrayRef, ListArray, RecordBatch, StructArray};
use anabranch::arrow::buffer::OffsetBuffer;
use anabranch::arrow::compute::cast;
use anabranch::arrow::datatypes::{DataType, Field, Int64Type, Schema as Columns};
use anabranch::catalog::{Catalog, Schema};
use anabranch::{
    Args, Attach, Bind, Column, Context, Function, Output, Param, Result, ScalarFunction, TableFunction,
};
use anabranch_datafusion::attach;

use crate::data::{ROWS, TABLE};
use crate::harness::{Place, Rig};

/// Columns of `t` in other layouts. The structs are NULL in some rows, and hide values there.
pub static WIDE: LazyLock<RecordBatch> = LazyLock::new(|| {
    let own = |name| (name, TABLE[name].clone());
    let text = |data_type| cast(&TABLE["s"], &data_type).unwrap();
    let structs = |members: Vec<(&str, ArrayRef)>, nulls_of: &str| -> ArrayRef {
        let fields =
            members.iter().map(|(name, it)| Field::new(*name, it.data_type().clone(), true)).collect();
        let arrays = members.into_iter().map(|(_, array)| array).collect();
        Arc::new(StructArray::new(fields, arrays, TABLE[nulls_of].nulls().cloned()))
    };
    let item = Arc::new(Field::new("element", DataType::Int64, true));
    let lists = ListArray::new(item, OffsetBuffer::from_repeated_length(1, ROWS), TABLE["n"].clone(), None);
    let others = [
        ("viewed", text(DataType::Utf8View)),
        ("large", text(DataType::LargeUtf8)),
        ("coded", text(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()))),
        ("pair", structs(vec![own("k"), own("b"), ("deep", structs(vec![own("s")], "x"))], "day")),
        ("list", Arc::new(lists)),
    ];
    RecordBatch::try_from_iter(["id", "k", "s", "x", "day"].map(own).into_iter().chain(others)).unwrap()
});

/// Gives whatever rows it holds at the time, and knows nothing of filters.
#[derive(Clone)]
pub struct Held(pub Arc<Mutex<RecordBatch>>);

impl Held {
    pub fn new(rows: &RecordBatch) -> Self {
        Self(Arc::new(Mutex::new(rows.clone())))
    }
}

impl TableFunction for Held {
    type Args = ();
    /// Whether the rows are still to come.
    type Piece = bool;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Columns> {
        Ok(Columns::clone(&self.0.lock().unwrap().schema()))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<bool>> {
        Ok(vec![true])
    }

    async fn next(&self, _: &Context<()>, is_due: &mut bool) -> Result<Option<Output>> {
        Ok(std::mem::take(is_due).then(|| self.0.lock().unwrap().clone().into()))
    }
}

#[derive(Args)]
struct RatedArgs {
    n: Column<i64>,
}

/// Multiplies by the option `rate`.
struct Rated;

impl ScalarFunction for Rated {
    type Args = RatedArgs;
    type Returns = i64;

    async fn call(&self, cx: &Context<RatedArgs>, input: RecordBatch) -> Result<ArrayRef> {
        let rate: i64 = cx.attach_options().get("rate")?;
        Ok(Arc::new(cx.args().n.of(&input).unary::<_, Int64Type>(|n| n * rate)))
    }
}

pub fn catalog(schemas: impl IntoIterator<Item = Schema>) -> Catalog {
    let rate = Param::constant("rate", Some(DataType::Int64), false).with_default(1);
    schemas.into_iter().fold(Catalog::new("shop").with_option(rate), Catalog::with_schema)
}

/// A session that has these schemas under the alias `c`, at a rate of 3, and has `WIDE` as its own table `wide`.
pub async fn attached(place: Place, schemas: impl IntoIterator<Item = Schema>) -> Rig {
    attached_with(place, schemas, Vec::new()).await
}

pub async fn attached_with(
    place: Place,
    schemas: impl IntoIterator<Item = Schema>,
    mut more: Vec<Function>,
) -> Rig {
    more.extend([
        Function::scalar("rated", Rated),
        Function::table("held", Held::new(&WIDE)),
        Function::table("held_filtered", Held::new(&WIDE)).with_filter_pushdown(),
    ]);
    let rig = Rig::with_catalogs(place, 4, more, vec![catalog(schemas)]).await;
    rig.session.register_batch("wide", WIDE.clone()).unwrap();
    attach(&rig.session, rig.source.clone(), "c", Attach::new("shop").option("rate", 3)).await.unwrap();
    rig
}
