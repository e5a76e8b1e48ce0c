//! Typed parameters take a column for what it means.

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::datatypes::DataType;
use anabranch_core::{Any, Args, Context, Function, Result, ScalarFunction, Value};
use anabranch_functions::explode;

use crate::support::*;

#[tokio::test]
async fn a_boolean_in_a_byte_is_a_boolean_and_no_number() {
    let not = || Function::from_fn("not", ["flag"], |flag: bool| !flag);
    assert_eq!(rows(&checked(not(), [bool8("x", &[0, 1, -7])]).await.unwrap()), ["true", "false", "false"]);
    assert_refused(
        checked(not(), [column("x", Int8Array::from(vec![1]))]).await,
        "must be Boolean, but is Int8",
    );
    assert_refused(checked(explode(), [bool8("x", &[1])]).await, "must be Int64, but is BOOLEAN");
}

#[test]
fn a_constant_in_a_byte_can_be_a_boolean() {
    let byte = |byte| Value::from_array(bool8("x", &[byte]).1).unwrap();
    assert_eq!([0, 1].map(|n| byte(n).get::<bool>().unwrap()), [false, true]);
    assert_refused(Value::from(1).get::<bool>(), "expected Boolean");
}

#[tokio::test]
async fn other_extension_types_are_not_taken_for_their_storage() {
    let length = || Function::from_fn("length", ["bytes"], |bytes: &[u8]| bytes.len() as i64);
    assert_refused(checked(explode(), [foreign("x", &[1])]).await, "but is arrow.opaque");
    assert_refused(checked(length(), [uhugeint("x", &[1])]).await, "but is UHUGEINT");
    let shape = extension("geoarrow.wkb", column("x", BinaryArray::from_vec(vec![b"abc"])));
    assert_eq!(rows(&checked(length(), [shape]).await.unwrap()), ["3"]);
    assert_eq!(rows(&checked(length(), [uuid("x", &[1])]).await.unwrap()), ["16"]);
}

#[derive(Args)]
struct NumberArgs {
    #[arg(accepts = DataType::is_numeric)]
    number: anabranch_core::Column<Any>,
}

struct IsNull;

impl ScalarFunction for IsNull {
    type Args = NumberArgs;
    type Returns = bool;

    async fn call(&self, cx: &Context<NumberArgs>, input: RecordBatch) -> Result<ArrayRef> {
        Ok(std::sync::Arc::new(anabranch_core::arrow::compute::is_null(cx.args().number.of(&input))?))
    }
}

#[tokio::test]
async fn a_test_of_the_type_is_not_passed_by_storage() {
    let is_null = || Function::scalar("is_null", IsNull);
    assert_eq!(rows(&checked(is_null(), [int64("x", &[1])]).await.unwrap()), ["false"]);
    for column in [bool8("x", &[1]), foreign("x", &[1])] {
        assert_refused(checked(is_null(), [column]).await, "which fails is_numeric");
    }
}

#[tokio::test]
async fn a_float_parameter_rounds_a_decimal_but_not_an_integer() {
    const ODD: i64 = (1 << 53) + 1;
    let same = || Function::from_fn("same", ["x"], |x: f64| x);
    let decimal = Decimal128Array::from(vec![i128::from(ODD)]).with_data_type(DataType::Decimal128(38, 0));
    assert_eq!(
        floats(checked(same(), [column("x", decimal)]).await.unwrap().column(0)),
        [Some((ODD - 1) as f64)]
    );
    assert_refused(checked(same(), [int64("x", &[ODD])]).await, "cannot be held exactly");
}
