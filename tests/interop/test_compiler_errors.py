"""For a common mistake in a Rust function, the compiler's first error says what to write."""

import json
import os
import subprocess

import pytest
from conftest import TARGET

DEPS = TARGET.parent / os.environ.get("CARGO_TARGET_DIR", TARGET) / "debug/deps"
SCALAR = """
    struct F;
    impl ScalarFunction for F {{
        type Args = {};
        type Returns = {};
        async fn call(&self, _: &Context<Self::Args>, _: RecordBatch) -> Result<ArrayRef> {{ loop {{}} }}
    }}
"""
STATE = """
    struct F;
    impl TableInOut for F {{
        type Args = ();
        type State = {};
        async fn process(&self, _: &Context<()>, _: &mut Self::State, _: RecordBatch) -> Result<Output> {{
            loop {{}}
        }}
    }}
"""


def closure(text, make="from_fn"):
    return f'Function::{make}("f", ["x"], {text});'


# Each mistake, and the advice that it must get.
MISTAKES = {
    "a list of integers": (closure("|n: i64| vec![n]"), "Box<[i64]>"),
    "such a list in a Result": (closure("|n: &str| n.parse::<i64>().map(|n| vec![n])"), "Box<[i64]>"),
    "a list of text": (closure("|text: String| vec![text]"), "a boxed slice"),
    "a length": (closure("|text: &str| text.len()"), "write `as i64`"),
    "a result that is not derived": (closure("|_: i64| Own"), "add `#[derive(RowValue)]`"),
    "a parameter that is not derived": (closure("|_: Own| true"), "add `#[derive(RowValue)]`"),
    "a borrowed list": (closure("|_: &[i64]| true"), "`Vec<String>`"),
    "too few names": (closure("|a: i64, b: i64| a + b"), "1 argument"),
    "an async closure": (closure("async |n: i64| n"), "write `Function::from_async_fn`"),
    "a closure that is not async": (closure("|n: i64| n", "from_async_fn"), "is not a future"),
    "an iterator": (closure("|n: i64| 0..n"), "`Function::from_iter_fn`"),
    "an array of rows": (closure("|n: i64| [n, n]", "from_iter_fn"), "write `.into_iter()`"),
    "rows that are not derived": (closure("|_: i64| vec![Own]", "from_iter_fn"), "add `#[derive(RowValue)]`"),
    "a column of Options": ("#[derive(Args)] struct A { x: Column<Option<i64>> }", "leave out `Option`"),
    "a field that is no argument": ("#[derive(Args)] struct A { x: Own }", "add `#[arg(skip)]`"),
    "a default without a value": ("#[derive(Args)] struct A { #[arg(default)] x: i64 }", "default = ..."),
    "arguments that are not derived": (SCALAR.format("Own", "i64"), "add `#[derive(Args)]`"),
    "a result of no column type": (SCALAR.format("()", "usize"), "for `usize` and small integers `i64`"),
    "a state that is not derived": (STATE.format("Own"), "#[derive(serde::Deserialize)]"),
    "a field of no Arrow type": ("#[derive(RowValue)] struct S { x: usize }", "`i64`"),
    "a borrowed field": ("#[derive(RowValue)] struct S<'a> { x: &'a str }", "write `String`"),
    "an enum": ("#[derive(RowValue)] enum E { A }", "take or return a `String`"),
    "a struct within itself": ("#[derive(RowValue)] struct S { x: Vec<S> }", "cannot contain itself"),
    "a name twice": ('#[derive(RowValue)] struct S { x: i64, #[field(rename = "x")] y: i64 }', "named `x`"),
    "a mistyped attribute": ('#[derive(RowValue)] struct S { #[field(name = "y")] x: i64 }', "`rename = "),
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """Checks statements against the newest build of the core, and gives the text of each error."""
    core = max(DEPS.glob("libanabranch_core-*.rlib"), key=lambda path: path.stat().st_mtime)
    command = ["rustc", "-", "--edition=2024", "--emit=metadata", "--error-format=json", "-Awarnings"]
    command += [f"--extern=anabranch={core}", f"-Ldependency={DEPS}"]
    command += [f"--out-dir={tmp_path_factory.mktemp('rustc')}"]

    def check(code):
        source = f"use anabranch::{{*, arrow::array::*}};\nstruct Own;\nfn main() {{\n{code}\n}}"
        ran = subprocess.run(command, input=source, capture_output=True, text=True, cwd=TARGET.parent)
        found = [json.loads(line) for line in ran.stderr.splitlines()]
        assert bool(found) == bool(ran.returncode)
        return [each["rendered"] for each in found if each["level"] == "error"]

    return check


def test_what_the_advice_leads_to_compiles(errors):
    advised = [
        closure("|n: i64| Box::<[i64]>::from([n])"),
        closure("|n: i64| vec![0; n as usize]"),
        closure("async |text: &str| text.len() as i64", "from_async_fn"),
        closure("|n: i64| [n, n].into_iter()", "from_iter_fn"),
        "mod other { #[derive(anabranch::RowValue)] pub struct S { x: i64 } }",
        "#[derive(RowValue)] struct S { x: Vec<other::S> }",
        SCALAR.format("()", "i64"),
        "{" + STATE.format("Option<StateBatch>") + "}",
    ]
    assert errors("\n".join(advised)) == []


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_first_error_says_what_to_write(errors, mistake):
    code, advice = MISTAKES[mistake]
    assert advice in errors(code)[0]
