//! Rows with an id, of each type and in each place.

use anabranch::arrow::array::{ArrayRef, RecordBatch};
use anabranch::arrow::datatypes::Schema;
use anabranch::catalog::{Column, Table};
use anabranch::{Args, Bind, Context, Error, Function, Output, Result, TableFunction};

use crate::columns::{batch, integers, structs, texts};

const LAYOUTS: [&str; 3] = ["first", "middle", "last"];
const ROW_ID: &str = "row_id";

pub fn function() -> Function {
    Function::table("rowid_sequence", Identified)
        .with_description("Gives rows with an id.")
        .with_projection_pushdown()
}

pub fn tables() -> impl Iterator<Item = Table> {
    let variants = LAYOUTS.map(|layout| (layout, layout, "int64")).into_iter();
    let variants = variants.chain(["string", "struct"].map(|id| (id, "first", id)));
    variants.flat_map(|(name, layout, id)| {
        let rows = Choices { count: 0, layout: layout.into(), row_id_type: id.into() }.rows()?;
        let columns = rows.schema_ref().fields().iter().cloned().map(Column::from);
        let table = Table::new(format!("rowid_{name}"), "rowid_sequence").with_columns(
            columns.map(|column| if column.name() == ROW_ID { column.row_id() } else { column }),
        );
        Ok::<_, Error>(table.with_arg("count", 20).with_arg("layout", layout).with_arg("row_id_type", id))
    })
}

#[derive(Args)]
struct Choices {
    /// How many rows to give.
    #[arg(ge = 0, le = 100_000)]
    count: i64,
    /// Where the id is: `first`, `middle` or `last`.
    #[arg(default = "first")]
    layout: String,
    /// What it is: `int64`, `string` or `struct`.
    #[arg(default = "int64")]
    row_id_type: String,
}

impl Choices {
    fn rows(&self) -> Result<RecordBatch> {
        // The suite looks for these words, which `choices` would not give.
        let refuse = |name| Error::invalid(format!("`{name}` must be one of the allowed choices"));
        let labels =
            |prefix: &str| -> ArrayRef { texts((0..self.count).map(|row| format!("{prefix}_{row}"))) };
        let id = match self.row_id_type.as_str() {
            "int64" => integers(0..self.count),
            "string" => labels("rid"),
            "struct" => structs([("a", integers(0..self.count)), ("b", labels("s"))]),
            _ => return Err(refuse("row_id_type")),
        };
        let mut columns = vec![("name", labels("item")), ("value", labels("val"))];
        columns.insert(
            LAYOUTS.iter().position(|it| *it == self.layout).ok_or_else(|| refuse("layout"))?,
            (ROW_ID, id),
        );
        batch(columns)
    }
}

struct Identified;

impl TableFunction for Identified {
    type Args = Choices;
    /// Whether the rows are still to come.
    type Piece = bool;

    async fn bind(&self, bind: &mut Bind<Choices>) -> Result<Schema> {
        Ok(Schema::clone(bind.args().rows()?.schema_ref()))
    }

    async fn plan(&self, _: &Context<Choices>) -> Result<Vec<bool>> {
        Ok(vec![true])
    }

    async fn next(&self, cx: &Context<Choices>, is_due: &mut bool) -> Result<Option<Output>> {
        std::mem::take(is_due).then(|| cx.args().rows().map(Output::new)).transpose()
    }
}
