//! The `anabranch` binary over again, because cargo builds a benchmark only the binaries of its own package.

use std::process::ExitCode;

use anabranch::arrow::array::{ArrayRef, RecordBatch};
use anabranch::arrow::compute::kernels::numeric::add;
use anabranch::{Args, Column, Context, Function, Result, ScalarFunction};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Args)]
struct Number {
    n: Column<i64>,
}

/// The twin of a function in Python.
struct Doubled;

impl ScalarFunction for Doubled {
    type Args = Number;
    type Returns = i64;

    async fn call(&self, cx: &Context<Number>, input: RecordBatch) -> Result<ArrayRef> {
        let n = cx.args().n.of(&input);
        Ok(add(n, n)?)
    }
}

fn main() -> ExitCode {
    let built_in = anabranch::functions::all(&Default::default());
    anabranch::main(built_in.into_iter().chain([Function::scalar("doubled", Doubled)]))
}
