//! Typed arguments, overloads, and what is refused at registration.

use std::marker::PhantomData;
use std::sync::Arc;

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::datatypes::{DataType, Int8Type, Int64Type, Schema};
use anabranch_core::*;

use crate::support::*;

/// A scalar that returns its arguments and its input's types as text.
struct Show<A>(PhantomData<fn() -> A>);

impl<A: Args + std::fmt::Debug> ScalarFunction for Show<A> {
    type Args = A;
    type Returns = String;

    async fn call(&self, cx: &Context<A>, input: RecordBatch) -> Result<ArrayRef> {
        let types: Vec<_> = input.columns().iter().map(|column| column.data_type().to_string()).collect();
        Ok(Arc::new(StringArray::from(vec![format!("{:?} {types:?}", cx.args()); input.num_rows()])))
    }
}

fn show<A: Args + std::fmt::Debug>() -> Function {
    Function::scalar("f", Show::<A>(PhantomData))
}

async fn apply(
    functions: impl IntoIterator<Item = Function>,
    call: Call,
    columns: Vec<ArrayRef>,
) -> Result<ArrayRef> {
    let input = match columns.is_empty() {
        true => batch([1]).project(&[])?,
        false => RecordBatch::try_from_iter(columns.into_iter().map(|column| ("c", column)))?,
    };
    let rows = runtime(functions).call(call, input.schema(), source(vec![input])).await?;
    Ok(rows.concat().await?.column(0).clone())
}

async fn shown<A: Args + std::fmt::Debug>(call: Call, columns: Vec<ArrayRef>) -> Result<String> {
    Ok(apply([show::<A>()], call, columns).await?.as_string::<i32>().value(0).to_owned())
}

#[derive(Args, Debug)]
#[expect(dead_code, reason = "read through Debug")]
struct Options {
    #[arg(ge = 0, lt = 10)]
    count: i64,
    #[arg(default = "fast", choices = ["fast", "slow"])]
    mode: String,
    #[arg(named, pattern = "[a-z]+")]
    label: Option<String>,
    #[arg(default = 1, gt = 0)]
    ratio: f64,
}

fn options() -> Call {
    Call::new("f").positional(3)
}

#[tokio::test]
async fn an_absent_named_argument_takes_its_default_but_null_does_not() {
    let expected = r#"Options { count: 3, mode: "fast", label: None, ratio: 1.0 } []"#;
    assert_eq!(shown::<Options>(options(), vec![]).await.unwrap(), expected);
    let by_name = Call::new("f").arg("count", 3).arg("label", Value::null());
    assert_eq!(shown::<Options>(by_name, vec![]).await.unwrap(), expected);
    let null = shown::<Options>(options().arg("mode", Value::null()), vec![]).await;
    assert_fails(
        null,
        "invalid_argument",
        "function `f`, substream 0, in bind: argument `mode` cannot be NULL",
    );
}

#[tokio::test]
async fn a_violated_constraint_or_an_unknown_name_fails_bind() {
    for (call, fragment) in [
        (Call::new("f"), "`count` is required"),
        (Call::new("f").positional(-1), "must be >= 0"),
        (Call::new("f").positional(10), "must be < 10"),
        (options().positional(4), "too many positional"),
        (options().arg("count", 4), "given twice"),
        (options().arg("ratio", 0), "must be > 0"),
        (options().arg("ratio", f64::NAN), "must be > 0"),
        (options().arg("mode", "quick"), "one of fast, slow"),
        (options().arg("label", "1a"), "must match the pattern"),
        (options().arg("lable", "a"), "did you mean `label`?"),
    ] {
        assert_fails(runtime([show::<Options>()]).open(call.clone()).await, "invalid_argument", fragment);
        assert_fails(shown::<Options>(call, vec![]).await, "invalid_argument", fragment);
    }
    assert!(
        shown::<Options>(options().arg("label", "a1"), vec![]).await.is_ok(),
        "a pattern is anchored at the start only"
    );
}

#[test]
fn constants_are_converted_exactly_or_refused() {
    assert_eq!(Value::from("9007199254740993").get::<i64>().unwrap(), 9_007_199_254_740_993);
    assert_eq!(Value::from(3.0).get::<i32>().unwrap(), 3);
    assert_eq!(Value::from(3).get::<f64>().unwrap(), 3.0);
    for inexact in
        [Value::from(3.5), 1e17.into(), u64::MAX.into(), "3.5".into(), true.into(), f64::NAN.into()]
    {
        assert!(inexact.get::<i64>().is_err(), "{inexact:?}");
    }
    assert!(Value::from(9_007_199_254_740_993_i64).get::<f64>().is_err());
    assert_fails(Value::from(-1).get::<usize>(), "invalid_argument", "must be >= 0");
    let list = ListArray::from_iter_primitive::<Int8Type, _, _>([Some([Some(1), None])]);
    let list = Value::from_array(Arc::new(list)).unwrap();
    assert_eq!(list.get::<Vec<Option<i64>>>().unwrap(), [Some(1), None]);
    assert_fails(list.get::<Vec<i64>>(), "invalid_argument", "cannot be NULL");
}

#[derive(Args, Debug)]
#[expect(dead_code, reason = "read through Debug")]
struct Anything {
    #[arg(accepts = DataType::is_numeric, accepts = DataType::is_string)]
    values: Varargs<Column<Any>>,
}

#[derive(Args, Debug)]
#[expect(dead_code, reason = "read through Debug")]
struct Constants {
    values: Varargs<i64>,
    #[arg(default = Value::null())]
    extra: Option<Value>,
}

#[tokio::test]
async fn varargs_take_each_value_with_its_own_type() {
    let columns = vec![create_array!(Int32, [1]) as _, create_array!(Utf8, ["a"]) as _];
    let text = shown::<Anything>(Call::new("f"), columns).await.unwrap();
    assert_eq!(text, r#"Anything { values: Varargs([Column(0), Column(1)]) } ["Int32", "Utf8"]"#);
    assert_fails(shown::<Anything>(Call::new("f"), vec![]).await, "invalid_argument", "0 column(s)");
    let boolean = shown::<Anything>(Call::new("f"), vec![create_array!(Boolean, [true])]).await;
    assert_fails(boolean, "invalid_argument", "fails is_numeric, is_string");

    let list = Value::from_array(Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>([Some([
        Some(1),
        Some(2),
    ])])));
    for call in [Call::new("f").positional(1).positional("2"), Call::new("f").arg("values", list.unwrap())] {
        let text = shown::<Constants>(call.arg("extra", true), vec![]).await.unwrap();
        assert_eq!(text, "Constants { values: Varargs([1, 2]), extra: Some(true: Boolean) } []");
    }
}

#[tokio::test]
async fn an_exact_overload_beats_its_family_which_beats_any_and_a_tie_is_an_error() {
    let overloads = || {
        let wide = Function::from_fn("f", ["n"], |_: i64| "wide".to_owned());
        [wide, Function::from_fn("f", ["n"], |_: i32| "narrow".to_owned()), show::<Anything>()]
    };
    let chosen = async |count, column: ArrayRef| {
        let result = apply(overloads().into_iter().skip(count), Call::new("f"), vec![column]).await?;
        Ok(result.as_string::<i32>().value(0).to_owned())
    };
    assert_eq!(chosen(0, create_array!(Int64, [1])).await.unwrap(), "wide");
    assert_eq!(chosen(0, create_array!(Int32, [1])).await.unwrap(), "narrow");
    assert_eq!(chosen(1, create_array!(Int8, [1])).await.unwrap(), "narrow");
    assert!(chosen(0, create_array!(Utf8, ["a"])).await.unwrap().starts_with("Anything"));
    assert_fails(chosen(0, create_array!(Int8, [1])).await, "ambiguous_call", "equally well");
    assert_fails(chosen(0, create_array!(Boolean, [true])).await, "invalid_argument", "fits no overload");
    assert_fails(chosen(1, create_array!(Int64, [1 << 40])).await, "invalid_input", "column `n`");
}

#[tokio::test]
async fn a_closure_maps_nulls_options_and_errors() {
    let repeat = || {
        Function::from_fn("f", ["text", "times"], |text: &str, times: Option<u32>| {
            text.repeat(times.unwrap_or(1) as usize)
        })
    };
    let text: DictionaryArray<Int8Type> = [Some("a"), None, Some("b")].into_iter().collect();
    let times = Int64Array::from(vec![Some(2), Some(2), None]);
    let result = apply([repeat()], Call::new("f"), vec![Arc::new(text), Arc::new(times)]).await.unwrap();
    assert_eq!(result.as_string::<i32>(), &StringArray::from(vec![Some("aa"), None, Some("b")]));

    let parse = Function::from_fn("f", ["text"], |text: &str| text.parse::<i64>());
    assert_fails(
        apply([parse], Call::new("f"), vec![create_array!(Utf8View, ["x"])]).await,
        "invalid_argument",
        "invalid digit",
    );
    let constant = apply([Function::from_fn("f", [], || 7_i64)], Call::new("f"), vec![]).await.unwrap();
    assert_eq!(constant.as_primitive::<Int64Type>().values(), &[7]);
}

struct Transform<A>(PhantomData<fn() -> A>);

impl<A: Args> RowTransform for Transform<A> {
    type Args = A;
    type Cursor = ();

    async fn bind(&self, _: &mut Bind<A>) -> Result<Schema> {
        Ok(Schema::empty())
    }

    async fn process(&self, _: &Context<A>, (): &mut (), _: RecordBatch) -> Result<Output> {
        Ok(Output::empty())
    }
}

macro_rules! show {
    ($($fields:tt)*) => {{
        #[derive(Args, Debug)]
        #[expect(dead_code, reason = "it is never called")]
        struct Declared { $($fields)* }
        show::<Declared>()
    }};
}

#[tokio::test]
async fn what_cannot_work_is_refused_at_registration() {
    let echo = || Function::table_in_out("f", Echo(Hook::none()));
    for (functions, fragment) in [
        (vec![Function::row_transform("f", Transform::<()>(PhantomData))], "it needs a `Column`"),
        (
            vec![Function::row_transform("f", Transform::<Options>(PhantomData))],
            "its constants must be named",
        ),
        (vec![show!(#[arg(named)] values: Varargs<i64>)], "cannot be named"),
        (vec![show!(#[arg(default = 1)] value: Column<i64>)], "or have a default"),
        (vec![show!(values: Varargs<i64>, last: i64)], "must be the last"),
        (vec![show!(#[arg(ge = 1, gt = 1)] n: i64)], "two bounds on one side"),
        (vec![show!(#[arg(default = 0, ge = 1)] n: i64)], "must be >= 1"),
        (vec![show!(#[arg(pattern = "(")] text: String)], "unclosed group"),
        (vec![count(&Hook::none()).with_input_rows_per_call(0)], "at least 1"),
        (vec![echo().with_input_rows_per_call(5)], "only a row transform or a scalar"),
        (vec![echo().with_max_workers(0)], "at least 1"),
        (vec![echo(), echo()], "registered twice"),
        (vec![echo(), show::<Options>()], "must agree on kind"),
    ] {
        assert_fails(Runtime::builder().functions(functions).build(), "invalid_function", fragment);
    }
}

#[test]
fn optional_methods_are_noticed() {
    let (echo, partials) = (Function::table_in_out("f", Echo(Hook::none())), partials(&Hook::none()));
    assert_eq!((echo.has_finalize(), echo.has_resume()), (false, false));
    assert_eq!((partials.has_finalize(), partials.has_resume()), (true, false));
    assert!(count(&Hook::none()).has_resume());
    assert_eq!(count(&Hook::none()).signature(), "count(n: Int64, page_size := 1000)");
    assert_eq!(show::<Options>().params()[0].range().unwrap(), "[0, 10)");
}

#[tokio::test]
async fn an_unknown_function_gets_a_suggestion() {
    let outcome = run(&runtime([count(&Hook::none())]), Call::new("cuont"), vec![]).await;
    assert_fails(outcome, "unknown_function", "did you mean `count`?");
}
