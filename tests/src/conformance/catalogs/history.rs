//! Tables with versions, whose columns may differ from one to the next.

use std::iter::repeat_n;
use std::sync::Arc;

use anabranch::arrow::array::{ArrayRef, BooleanArray};
use anabranch::arrow::datatypes::DataType::{Int64, Utf8};
use anabranch::arrow::datatypes::Schema;
use anabranch::catalog::{Column, Table};
use anabranch::filter::Predicates;
use anabranch::{At, Bind, Context, Error, Function, Output, Result, TableFunction};

use super::company::of_a_department;
use crate::columns::{batch, floats, integers, repeated_text, texts};
use crate::filter_text;

type Columns = Vec<(&'static str, ArrayRef)>;

pub fn functions() -> [Function; 3] {
    let declare = |name, history: History| {
        Function::table(name, history).with_description("Gives a table as it was.").with_time_travel()
    };
    [
        declare("versioned_data_scan", History { first_year: 2020, versions: 3, rows: scores }),
        declare("versioned_constraints_scan", History { first_year: 2020, versions: 3, rows: staff }),
        declare("tt_pushdown_scan", History { first_year: 2019, versions: 2, rows: echoes })
            .with_projection_pushdown()
            .with_filter_pushdown(),
    ]
}

pub fn tables() -> [Table; 4] {
    let staff = [
        Column::new("id", Int64).not_null(),
        Column::new("name", Utf8).not_null(),
        Column::new("email", Utf8),
        Column::new("department_id", Int64),
    ];
    let staff = Table::new("versioned_constraints", "versioned_constraints_scan").with_columns(staff);
    let echoed = [("id", Int64), ("val", Int64), ("seen_version", Int64), ("pushed_filters", Utf8)];
    [
        Table::new("versioned_data", "versioned_data_scan"),
        of_a_department(staff).with_primary_key(["id"]).with_unique(["email"]),
        Table::new("tt_pushdown_fn", "tt_pushdown_scan"),
        Table::new("tt_pushdown_cols", "tt_pushdown_scan")
            .with_columns(echoed.map(|(name, it)| Column::new(name, it))),
    ]
}

fn scores(version: i64, _: &Predicates) -> Columns {
    match version {
        1 => vec![("id", integers(1..=3))],
        2 => vec![
            ("id", integers(1..=5)),
            ("name", texts(["alice", "bob", "carol", "dave", "eve"])),
            ("score", floats([10.0, 20.0, 30.0, 40.0, 50.0])),
            ("active", Arc::new(BooleanArray::from(vec![true, false, true, false, true]))),
        ],
        _ => vec![("id", integers(1..=4)), ("score", floats([15.0, 25.0, 35.0, 45.0]))],
    }
}

fn staff(version: i64, _: &Predicates) -> Columns {
    let all = [
        ("id", integers(1..=3)),
        ("name", texts(["Alice", "Bob", "Carol"])),
        ("email", texts(["a@co", "b@co", "c@co"])),
        ("department_id", integers([1, 2, 1])),
    ];
    let rows = if version == 1 { 2 } else { 3 };
    all.into_iter().take(version as usize + 1).map(|(name, values)| (name, values.slice(0, rows))).collect()
}

fn echoes(version: i64, filters: &Predicates) -> Columns {
    let (ids, rows) = (1..=5 * version, 5 * version as usize);
    vec![
        ("id", integers(ids.clone())),
        ("val", integers(ids.map(|id| 10 * id))),
        ("seen_version", integers(repeat_n(version, rows))),
        ("pushed_filters", repeated_text(&filter_text::snapshot(filters), rows)),
    ]
}

/// Version 1 is that of the first year, and each later year has another, up to the last.
struct History {
    first_year: i64,
    versions: i64,
    rows: fn(i64, &Predicates) -> Columns,
}

impl History {
    fn version(&self, at: Option<&At>) -> Result<i64> {
        let Some(At { unit, value, .. }) = at else { return Ok(self.versions) };
        if unit.eq_ignore_ascii_case("timestamp") {
            let year = value.split('-').next().and_then(|year| year.parse::<i64>().ok());
            let version = year.filter(|year| *year >= self.first_year).map(|year| year - self.first_year + 1);
            let too_early = || Error::invalid(format!("the table did not exist before {}", self.first_year));
            return version.map(|version| version.min(self.versions)).ok_or_else(too_early);
        }
        let version = value.parse().ok().filter(|version| (1..=self.versions).contains(version));
        version.ok_or_else(|| Error::invalid(format!("Unknown version {value}")))
    }
}

impl TableFunction for History {
    type Args = ();
    /// The version, until it has been read.
    type Piece = Option<i64>;

    async fn bind(&self, bind: &mut Bind<()>) -> Result<Schema> {
        let rows = batch((self.rows)(self.version(bind.at())?, &Predicates::default()))?;
        Ok(Schema::clone(rows.schema_ref()))
    }

    async fn plan(&self, cx: &Context<()>) -> Result<Vec<Option<i64>>> {
        Ok(vec![Some(self.version(cx.at())?)])
    }

    async fn next(&self, cx: &Context<()>, version: &mut Option<i64>) -> Result<Option<Output>> {
        version.take().map(|version| batch((self.rows)(version, cx.filters())).map(Output::new)).transpose()
    }
}
