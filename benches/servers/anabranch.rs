//! The `anabranch` binary over again, because cargo builds a benchmark only the binaries of its own package.

mod stir;

use std::process::ExitCode;

use anabranch::arrow::array::{ArrayRef, RecordBatch};
use anabranch::arrow::compute::kernels::numeric::add;
use anabranch::arrow::datatypes::Schema;
use anabranch::{Args, Bind, Column, Context, Function, Output, Result, ScalarFunction, TableInOut};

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

struct Stir;

impl TableInOut for Stir {
    type Args = ();
    type State = ();

    async fn bind(&self, bind: &mut Bind<()>) -> Result<Schema> {
        Ok(Schema::clone(bind.input_schema()))
    }

    async fn process(&self, _: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        Ok(Output::new(stir::stir(&input)?))
    }
}

fn main() -> ExitCode {
    let built_in = anabranch::functions::all(&Default::default());
    anabranch::main(
        built_in
            .into_iter()
            .chain([Function::scalar("doubled", Doubled), Function::table_in_out("stir", Stir)]),
    )
}
