//! The catalogs: `example` with its schema `data`, and those that show attach options and namesakes.

mod attach_options;
mod company;
mod history;
mod listed;
mod required;
mod row_ids;

use anabranch::arrow::datatypes::DataType::{Int64, Utf8};
use anabranch::catalog::{Catalog, Column, MAIN, Macro, Schema, Table, View};
use anabranch::{Function, Statistics};

use self::listed::Listed;
use crate::columns::integers;
use crate::namesakes::{IN_BOTH_SCHEMAS, TWINS, placed};

/// The tables whose rows are written out here.
fn listed() -> Vec<Listed> {
    let numbers = |name| {
        let known = Statistics::between(0, 99).without_nulls().with_distinct(100);
        let value = Column::new("value", Int64).with_statistics(known);
        Listed::new(name, [(value, integers(0..100))]).declare(Table::with_unchanging_rows)
    };
    let numbers = [numbers("numbers"), numbers("volatile_numbers")];
    numbers.into_iter().chain(company::tables()).chain(required::tables()).collect()
}

pub fn functions() -> Vec<Function> {
    let own = [listed::function(listed()), row_ids::function(), attach_options::function()];
    own.into_iter().chain(history::functions()).collect()
}

pub fn all() -> Vec<Catalog> {
    let example = Catalog::new("example")
        .with_comment("What the suite asks for.")
        .with_tag("source", "vgi-fixture-worker")
        .with_tag("version", "1");
    let twin = |twin| {
        let name = "test_same_name_catalog";
        Catalog::new(twin).with_schema(Schema::new(MAIN).with_function_as(&placed(twin, name), name))
    };
    let example = example.with_schema(main_schema()).with_schema(data_schema());
    [example].into_iter().chain(TWINS.map(twin)).chain(attach_options::catalogs()).collect()
}

fn main_schema() -> Schema {
    let first_ten = View::new("first_ten", "SELECT * FROM sequence(10)")
        .with_comment("From 0 to 9.")
        .with_tag("layer", "demo")
        .with_tag("origin", "sequence")
        .with_column_comment("n", "The number.");
    let even = View::new("even_numbers", "SELECT * FROM sequence(100) WHERE n % 2 = 0");
    let multiply = Macro::scalar("vgi_multiply", ["x", "y"], "x * y").with_comment("The product.");
    let clamp = Macro::scalar("vgi_clamp", ["val"], "greatest(lo, least(hi, val))");
    Schema::new(MAIN)
        .with_comment("The functions.")
        .with_view(first_ten)
        .with_view(even.with_comment("Those below 100."))
        .with_macro(multiply.with_param_comment("x", "A number.").with_param_comment("y", "Another."))
        .with_macro(clamp.with_default("lo", 0).with_default("hi", 100))
        .with_macro(Macro::table("vgi_range_table", ["n"], "SELECT * FROM range(n)"))
}

fn data_schema() -> Schema {
    let sequence = |name, count: i64| Table::new(name, "sequence").with_arg("count", count);
    let generated = [
        Column::new("n", Int64),
        Column::new("doubled", Int64).generated_as("n * 2"),
        Column::new("label", Utf8).generated_as("'item_' || CAST(n AS VARCHAR)"),
    ];
    let secret_columns = ["key", "value", "arrow_type"].map(|name| Column::new(name, Utf8));
    let tables = [
        sequence("funny_numbers", 123_456),
        sequence("large_sequence", 1_000_000),
        sequence("ten_thousand_table", 10_000),
        sequence("cardinality_inlined_table", 10_000).with_estimated_rows(10_000),
        sequence("generated_sequence", 10).with_columns(generated),
        Table::new("filter_echo_table", "filter_echo").with_arg("count", 100),
        Table::new("secret_demo_table", "secret_demo").with_columns(secret_columns),
    ];
    let small = View::new("small_numbers", "SELECT * FROM numbers WHERE value < 10");
    let namesake = |schema: Schema, name| schema.with_function_as(&placed("data", name), name);
    (IN_BOTH_SCHEMAS.into_iter().fold(Schema::new("data"), namesake))
        .with_comment("The tables.")
        .with_tables(tables)
        .with_tables(listed().into_iter().map(|listed| listed.table))
        .with_tables(row_ids::tables())
        .with_tables(history::tables())
        .with_view(small.with_column_comment("value", "One digit."))
}
