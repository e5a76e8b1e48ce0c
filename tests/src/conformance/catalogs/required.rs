//! Tables that cannot be read without certain filters.

use std::sync::Arc;

use anabranch::arrow::array::{ArrayRef, Float32Array};
use anabranch::catalog::Column;

use super::listed::{Listed, declared, plain};
use crate::columns::{integers, structs};

pub fn tables() -> [Listed; 7] {
    let times = |factor: i64| integers((1..=3).map(|a| a * factor));
    let flat = || [plain("a", times(1)), plain("b", times(10))];
    let pair = || plain("s", structs([("a", times(1)), ("b", times(10))]));
    let nested = structs([("mid", structs([("leaf", times(1))]))]);
    [
        requiring(Listed::new("rff_simple", flat()), &["a"]),
        Listed::new("rff_or", flat()).declare(|table| table.with_required_filter(["a", "b"])),
        Listed::new("rff_none", flat()),
        requiring(Listed::new("rff_struct", [pair(), plain("other", times(100))]), &["s.a", "s.b"]),
        requiring(Listed::new("rff_multi", [pair(), plain("top", times(100))]), &["top", "s.a"]),
        requiring(Listed::new("rff_nested", [plain("wrapper", nested)]), &["wrapper.mid.leaf"]),
        requiring(boxes(), &["bbox.xmin", "bbox.xmax", "bbox.ymin", "bbox.ymax"]),
    ]
}

fn requiring(listed: Listed, each: &[&str]) -> Listed {
    listed.declare(|table| each.iter().fold(table, |table, path| table.with_required_filter([*path])))
}

fn boxes() -> Listed {
    let side = |at: fn(u8) -> u8| -> ArrayRef {
        Arc::new(Float32Array::from_iter_values((0..10).map(at).map(f32::from)))
    };
    let corners =
        [("xmin", side(|row| row)), ("ymin", side(|_| 2)), ("xmax", side(|_| 3)), ("ymax", side(|_| 4))];
    let row_id = declared("row_id", integers(0..10), Column::row_id);
    Listed::new(
        "rff_rowid",
        [row_id, plain("bbox", structs(corners)), plain("other", integers((0..10).map(|it| it * 10)))],
    )
}
