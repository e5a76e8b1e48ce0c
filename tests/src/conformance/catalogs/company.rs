//! Small tables with constraints, defaults, comments and statistics.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch::Statistics;
use anabranch::arrow::array::BinaryArray;
use anabranch::arrow::datatypes::{DataType, Field};
use anabranch::catalog::{Column, ForeignKey, Table};

use super::listed::{Listed, declared, plain};
use crate::columns::{floats, integers, texts};

pub fn tables() -> [Listed; 6] {
    [departments(), employees(), projects(), products(), colors(), geo_points()]
}

pub fn of_a_department(table: Table) -> Table {
    table.with_foreign_key(ForeignKey::new("data", "departments", [("department_id", "id")]))
}

fn departments() -> Listed {
    let known = |statistics: Statistics| statistics.without_nulls().with_distinct(10);
    let names = known(Statistics::between("Accounting", "Sales").with_ascii_length(20));
    let budgets = known(Statistics::between(50_000, 500_000));
    let columns = [
        declared("id", integers(1..=3), |it| {
            it.not_null().with_statistics(known(Statistics::between(1, 10)))
        }),
        declared("name", texts(["Engineering", "Sales", "HR"]), |it| it.not_null().with_statistics(names)),
        declared("budget", floats([5e5, 3e5, 2e5]), |it| it.with_default("0").with_statistics(budgets)),
    ];
    Listed::new("departments", columns).declare(|table| {
        table.with_primary_key(["id"]).with_unique(["name"]).with_check("budget >= 0").with_unchanging_rows()
    })
}

fn employees() -> Listed {
    let names = ["Alice", "Bob", "Carol", "Dave", "Eve"];
    let columns = [
        declared("id", integers(1..=5), Column::not_null),
        declared("name", texts(names), Column::not_null),
        declared("email", texts(names.map(|name| name.to_lowercase() + "@co.com")), Column::not_null),
        plain("department_id", integers([1, 1, 2, 2, 3])),
    ];
    Listed::new("employees", columns)
        .declare(|table| of_a_department(table).with_primary_key(["id"]).with_unique(["email"]))
}

fn projects() -> Listed {
    let columns = [
        declared("department_id", integers([1, 1, 2]), Column::not_null),
        declared("project_code", texts(["P001", "P002", "P003"]), Column::not_null),
        declared("title", texts(["Backend API", "Frontend UI", "Sales Portal"]), Column::not_null),
    ];
    Listed::new("projects", columns)
        .declare(|table| of_a_department(table).with_primary_key(["department_id", "project_code"]))
}

fn products() -> Listed {
    let columns = [
        declared("id", integers(1..=3), |it| {
            it.not_null()
                .with_comment("Its key.")
                .with_statistics(Statistics::between(1, 100).without_nulls())
        }),
        declared("name", texts(["Widget", "Gadget", "Doohickey"]), |it| {
            let known = Statistics::between("Anvil", "Zebra Tape").without_nulls().with_ascii_length(30);
            it.with_default("'unknown'").with_comment("What it is called.").with_statistics(known)
        }),
        declared("quantity", integers([100, 50, 200]), |it| {
            it.with_default("0").with_statistics(Statistics::between(0, 10_000))
        }),
        declared("price", floats([9.99, 24.99, 4.99]), |it| {
            let known = Statistics::between(0.99, 999.99).without_nulls();
            it.with_default("9.99").with_comment("In dollars.").with_statistics(known)
        }),
    ];
    Listed::new("products", columns).declare(|table| {
        table.with_comment("What is for sale.").with_primary_key(["id"]).with_unchanging_rows()
    })
}

fn colors() -> Listed {
    let sorted = |name, values: [&str; 3]| {
        let longest = values.iter().map(|value| value.len() as u32).max().unwrap_or(0);
        let known = Statistics::between(values[0], values[2]).without_nulls().with_ascii_length(longest);
        declared(name, texts(values), |it| it.with_statistics(known))
    };
    let id =
        declared("id", integers(1..=3), |it| it.with_statistics(Statistics::between(1, 3).without_nulls()));
    let columns = [
        id,
        sorted("color", ["blue", "green", "red"]),
        sorted("hex_code", ["#0000FF", "#00FF00", "#FF0000"]),
    ];
    Listed::new("colors", columns).declare(Table::with_unchanging_rows)
}

fn geo_points() -> Listed {
    let point = |x: u8, y: u8| {
        [&[1, 1, 0, 0, 0][..], &f64::from(x).to_le_bytes(), &f64::from(y).to_le_bytes()].concat()
    };
    let marks = [("ARROW:extension:name", "geoarrow.wkb"), ("ARROW:extension:metadata", "{}")];
    let marks = HashMap::from(marks.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let geometry = Column::from(Field::new("geom", DataType::Binary, true).with_metadata(marks))
        .with_statistics(Statistics::between(point(0, 0), point(4, 4)).without_nulls());
    let grid = BinaryArray::from_iter_values((0..25).map(|place| point(place / 5, place % 5)));
    let id =
        declared("id", integers(1..=25), |it| it.with_statistics(Statistics::between(1, 25).without_nulls()));
    Listed::new("geo_points", [id, (geometry, Arc::new(grid) as _)]).declare(Table::with_unchanging_rows)
}
