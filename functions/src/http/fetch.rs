//! `http_fetch`: one response for each row.

use std::sync::Arc;

use anabranch_core::arrow::array::{Int32Array, RecordBatch, StringArray};
use anabranch_core::arrow::datatypes::{DataType, Field, Schema};
use anabranch_core::{
    Bind, Column, Context, Error, Function, Output, Reservation, Result, RowTransform, Varargs,
};
use url::Url;

use super::Client;
use super::client::Failure;
use super::request::request_args;

pub(super) fn function(client: &Arc<Client>) -> Function {
    Function::row_transform("http_fetch", Fetch(client.clone()))
        .with_description("Requests each row's URL, and returns status, body and error. A row that fails does not stop the others.")
        .with_example("SELECT * FROM users, http_fetch('https://api.example.com/users/' || id)", "Looks up each user.")
}

request_args! {
    struct FetchArgs {
        /// What to request. NULL gives a row of NULLs.
        url: Column<String>,
        /// At most one more column: each row's own request body.
        row_body: Varargs<Column<String>>,
        /// The request body of rows that have none of their own.
        #[arg(named)]
        body: Option<String>,
    }
}

struct Fetch(Arc<Client>);

#[derive(Default)]
struct Fetched {
    status: Option<i32>,
    body: Option<String>,
    error: Option<String>,
    _memory: Option<Reservation>,
}

impl RowTransform for Fetch {
    type Args = FetchArgs;
    type Cursor = ();

    async fn bind(&self, bind: &mut Bind<FetchArgs>) -> Result<Schema> {
        if bind.args().row_body.len() > 1 {
            return Err(Error::invalid("it takes a column of URLs, and at most one of request bodies"));
        }
        FetchArgs::check(bind, &self.0)?;
        let fields = [("status", DataType::Int32), ("body", DataType::Utf8), ("error", DataType::Utf8)];
        Ok(Schema::new(fields.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec()))
    }

    async fn process(&self, cx: &Context<FetchArgs>, (): &mut (), input: RecordBatch) -> Result<Output> {
        let args = cx.args();
        let mut rows = Vec::new();
        for (row, url) in args.url.of(&input).iter().enumerate() {
            let body = args.row_body.first().and_then(|bodies| bodies.of(&input).iter().nth(row).flatten());
            rows.push(match url {
                Some(url) => self.fetch(cx, url, body.or(args.body.as_deref())).await?,
                None => Fetched::default(),
            });
        }
        let status: Int32Array = rows.iter().map(|row| row.status).collect();
        let body: StringArray = rows.iter().map(|row| row.body.as_deref()).collect();
        let error: StringArray = rows.iter().map(|row| row.error.as_deref()).collect();
        cx.batch([Arc::new(status) as _, Arc::new(body) as _, Arc::new(error) as _]).map(Output::new)
    }
}

impl Fetch {
    async fn fetch(&self, cx: &Context<FetchArgs>, url: &str, body: Option<&str>) -> Result<Fetched> {
        let response = match Url::parse(url) {
            Ok(url) => self.0.send(cx, &cx.args().options, &url, url.clone(), body).await,
            Err(error) => Err(format!("it is not a URL: {error}").into()),
        };
        let response = match response {
            Ok(response) => response,
            Err(Failure { refusal: Some(refusal), .. }) => return Err(refusal),
            Err(Failure { message, .. }) => {
                return Ok(Fetched { error: Some(message), ..Fetched::default() });
            }
        };
        let body = String::from_utf8(response.body).ok();
        let error = match &body {
            _ if !response.status.is_success() => Some(format!("HTTP {}", response.status)),
            None => Some("the body is not UTF-8 text".to_owned()),
            Some(_) => None,
        };
        Ok(Fetched {
            status: Some(response.status.as_u16().into()),
            body,
            error,
            _memory: Some(response.memory),
        })
    }
}
