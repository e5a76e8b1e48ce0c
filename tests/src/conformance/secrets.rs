//! Functions that show which secret reached them.

use std::sync::Arc;

use anabranch::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use anabranch::arrow::datatypes::{DataType, Schema};
use anabranch::{
    Args, Bind, Context, Function, Output, Result, ScalarFunction, Secret, SecretLookup, SecretType,
    TableFunction, Value,
};

use crate::columns::{repeated_text, schema, texts};

const SECRET_TYPE: &str = "vgi_example";

pub fn all() -> [Function; 3] {
    let secret_type = SecretType::new(SECRET_TYPE, "Made-up credentials, with a key of each common type.")
        .with_key("secret_string", DataType::Utf8)
        .with_key("api_key", DataType::Utf8)
        .with_visible_key("port", DataType::Int32)
        .with_visible_key("use_ssl", DataType::Boolean)
        .with_visible_key("timeout", DataType::Float64);
    [
        Function::scalar("return_secret_value", Reveal).with_description("Gives a secret's values, as JSON."),
        Function::table("secret_demo", Fields).with_description("Gives a row for each of a secret's values."),
        Function::table("scoped_secret_demo", Scoped)
            .with_description("Says whether a secret covers a path."),
    ]
    .map(|function| function.with_secret(any_example()).with_secret_type(secret_type.clone()))
}

fn any_example() -> SecretLookup {
    SecretLookup::of_type(SECRET_TYPE)
}

fn json(value: &Value) -> serde_json::Value {
    let text = value.to_string();
    if value.data_type() == &DataType::Utf8 { text.into() } else { text.parse().unwrap_or_default() }
}

struct Reveal;

impl ScalarFunction for Reveal {
    type Args = ();
    type Returns = String;

    async fn bind(&self, bind: &mut Bind<()>) -> Result<DataType> {
        bind.secret(&any_example());
        Ok(DataType::Utf8)
    }

    async fn call(&self, cx: &Context<()>, input: RecordBatch) -> Result<ArrayRef> {
        let values = cx.secret(&any_example()).into_iter().flat_map(Secret::values);
        let object: serde_json::Value = values.map(|(key, value)| (key, json(value))).collect();
        Ok(repeated_text(&object.to_string(), input.num_rows()))
    }
}

/// It looks nothing up in `bind`, and so has only what it has declared.
struct Fields;

impl TableFunction for Fields {
    type Args = ();
    /// Whether the rows are still to come.
    type Piece = bool;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(schema(["key", "value", "arrow_type"].map(|name| (name, DataType::Utf8))))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<bool>> {
        Ok(vec![true])
    }

    async fn next(&self, cx: &Context<()>, is_due: &mut bool) -> Result<Option<Output>> {
        let each = || cx.secret(&any_example()).into_iter().flat_map(Secret::values);
        let (keys, values) = (texts(each().map(|(key, _)| key)), texts(each().map(|(_, it)| it.to_string())));
        let rows = cx.batch([keys, values, texts(each().map(|(_, it)| it.data_type().to_string()))])?;
        Ok(std::mem::take(is_due).then(|| rows.into()))
    }
}

#[derive(Args)]
struct ScopedArgs {
    /// What the secret must cover.
    path: String,
    /// The keys of the secret that was found.
    #[arg(skip)]
    keys: Option<Vec<String>>,
}

struct Scoped;

impl TableFunction for Scoped {
    type Args = ScopedArgs;
    /// Whether the row is still to come.
    type Piece = bool;

    async fn bind(&self, bind: &mut Bind<ScopedArgs>) -> Result<Schema> {
        let secret = bind.secret(&any_example().for_path(&bind.args().path));
        bind.args_mut().keys = secret.map(|secret| secret.values().map(|(key, _)| key.to_owned()).collect());
        Ok(schema([("scope", DataType::Utf8), ("found", DataType::Boolean), ("secret_keys", DataType::Utf8)]))
    }

    async fn plan(&self, _: &Context<ScopedArgs>) -> Result<Vec<bool>> {
        Ok(vec![true])
    }

    async fn next(&self, cx: &Context<ScopedArgs>, is_due: &mut bool) -> Result<Option<Output>> {
        let ScopedArgs { path, keys } = cx.args();
        let found = Arc::new(BooleanArray::from(vec![keys.is_some()]));
        let row = cx.batch([texts([path]), found, texts([keys.as_deref().unwrap_or_default().join(",")])])?;
        Ok(std::mem::take(is_due).then(|| row.into()))
    }
}
