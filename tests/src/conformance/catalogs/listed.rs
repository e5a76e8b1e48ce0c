//! Tables whose rows are written out beside their columns, and the one function that reads them all.

use std::collections::HashMap;

use anabranch::arrow::array::ArrayRef;
use anabranch::arrow::datatypes::Schema;
use anabranch::catalog::{Column, Table};
use anabranch::{Args, Bind, Context, Error, Function, Output, Result, TableFunction};

const FUNCTION: &str = "listed_rows";

pub struct Listed {
    pub table: Table,
    values: Vec<ArrayRef>,
}

impl Listed {
    pub fn new(name: &str, columns: impl IntoIterator<Item = (Column, ArrayRef)>) -> Self {
        let (columns, values): (Vec<_>, _) = columns.into_iter().unzip();
        Self { table: Table::new(name, FUNCTION).with_arg("name", name).with_columns(columns), values }
    }

    pub fn declare(self, more: impl FnOnce(Table) -> Table) -> Self {
        Self { table: more(self.table), ..self }
    }
}

/// A column of the type of its values.
pub fn plain(name: &str, values: ArrayRef) -> (Column, ArrayRef) {
    declared(name, values, |column| column)
}

pub fn declared(name: &str, values: ArrayRef, more: impl FnOnce(Column) -> Column) -> (Column, ArrayRef) {
    (more(Column::new(name, values.data_type().clone())), values)
}

pub fn function(tables: Vec<Listed>) -> Function {
    let tables = tables.into_iter().map(|listed| (listed.table.name.clone(), listed)).collect();
    Function::table(FUNCTION, Read(tables)).with_description("Gives the rows of a small table.")
}

#[derive(Args)]
struct Name {
    /// The table.
    name: String,
}

struct Read(HashMap<String, Listed>);

impl Read {
    fn find(&self, Name { name }: &Name) -> Result<&Listed> {
        self.0.get(name).ok_or_else(|| Error::invalid(format!("no rows are listed for {name:?}")))
    }
}

impl TableFunction for Read {
    type Args = Name;
    /// Whether the rows are still to come.
    type Piece = bool;

    async fn bind(&self, bind: &mut Bind<Name>) -> Result<Schema> {
        Ok(self.find(bind.args())?.table.scan_schema())
    }

    async fn plan(&self, _: &Context<Name>) -> Result<Vec<bool>> {
        Ok(vec![true])
    }

    async fn next(&self, cx: &Context<Name>, is_due: &mut bool) -> Result<Option<Output>> {
        let rows = cx.batch(self.find(cx.args())?.values.clone())?;
        Ok(std::mem::take(is_due).then(|| rows.into()))
    }
}
