//! `http_fetch`: one response for each row.

use std::borrow::Cow;
use std::sync::Arc;

use anabranch_core::arrow::array::{
    Array, ArrayRef, BinaryArray, Int32Array, MapBuilder, RecordBatch, StringArray, StringBuilder,
};
use anabranch_core::arrow::datatypes::{Field, Schema};
use anabranch_core::{Bind, Column, Context, Error, Function, Output, Result, RowTransform, Varargs};
use anabranch_files::json::parse_json;
use reqwest::header::SET_COOKIE;
use url::Url;

use super::client::{Client, Request};
use super::request::{self, request_args};
use super::response::{Failure, Response};

pub(super) fn function(client: &Arc<Client>) -> Function {
    Function::row_transform("http_fetch", Fetch(client.clone()))
        .with_description("Requests each row's URL, and returns status, body and error. A row that fails does not stop the others.")
        .with_example("SELECT * FROM users, http_fetch('https://api.example.com/users/' || id)", "Looks up each user.")
        .with_error_column()
        .with_checking_argument("json")
}

request_args! {
    struct FetchArgs {
        /// What to request. NULL gives a row of NULLs.
        url: Column<String>,
        /// At most two more columns: each row's own request body, and then its own headers.
        row_body: Varargs<Column<String>>,
        /// The request body of rows that have none of their own.
        #[arg(named)]
        body: Option<String>,
        /// Gives the body as bytes, and not as text.
        #[arg(default = false)]
        binary: bool,
        /// Fails a row whose text is neither JSON nor empty, such as a page of HTML.
        #[arg(default = false)]
        json: bool,
        /// Adds a column `headers`, a map of the response's.
        #[arg(default = false)]
        response_headers: bool,
    }
}

struct Fetch(Arc<Client>);

#[derive(Default)]
struct Fetched {
    /// Its body is gone if that is wanted as text.
    response: Option<Response>,
    text: Option<String>,
    error: Option<String>,
}

impl RowTransform for Fetch {
    type Args = FetchArgs;
    type Cursor = ();

    async fn bind(&self, bind: &mut Bind<FetchArgs>) -> Result<Schema> {
        if bind.args().row_body.len() > 2 {
            return Err(Error::invalid(
                "it takes a column of URLs, at most one of request bodies, and then one of headers",
            ));
        }
        FetchArgs::check(bind, &self.0)?;
        let field = |(name, column): (_, ArrayRef)| Field::new(name, column.data_type().clone(), true);
        Ok(Schema::new(Vec::from_iter(columns(bind.args(), &[])?.into_iter().map(field))))
    }

    async fn process(&self, cx: &Context<FetchArgs>, (): &mut (), input: RecordBatch) -> Result<Output> {
        let (args, mut rows) = (cx.args(), Vec::new());
        for (row, url) in args.url.of(&input).iter().enumerate() {
            let own = |at: usize| {
                args.row_body
                    .get(at)
                    .map(|it| it.of(&input))
                    .filter(|it| it.is_valid(row))
                    .map(|it| it.value(row))
            };
            let Some(url) = url else {
                rows.push(Fetched::default());
                continue;
            };
            rows.push(match self.fetch(cx, url, own(0).or(args.body.as_deref()), own(1)).await {
                Ok(fetched) => fetched,
                Err(Failure { refusal: Some(refusal), .. }) => return Err(refusal),
                Err(Failure { message, .. }) => Fetched { error: Some(message), ..Fetched::default() },
            });
        }
        cx.batch(columns(args, &rows)?.into_iter().map(|(_, column)| column)).map(Output::new)
    }
}

impl Fetch {
    async fn fetch(
        &self,
        cx: &Context<FetchArgs>,
        url: &str,
        body: Option<&str>,
        headers: Option<&str>,
    ) -> Result<Fetched, Failure> {
        let (args, url) = (cx.args(), Url::parse(url).map_err(|error| format!("it is not a URL: {error}"))?);
        let mut all_headers = Cow::Borrowed(&args.options.headers);
        if let Some(own) = headers {
            all_headers
                .to_mut()
                .extend(request::headers(Some(&own.into())).map_err(|error| error.message().to_owned())?);
        }
        let request = Request { home: &url, url: url.clone(), headers: &all_headers, body };
        let mut response = self.0.send(cx, &args.options, request).await?;
        let text = (!args.binary).then(|| response.take_text()).transpose();
        let error = match &text {
            _ if !response.status.is_success() => Some(response.failure().message),
            Err(fault) => Some(format!("{fault}; binary := true gives its bytes")),
            Ok(Some(text)) if args.json && !text.is_empty() => {
                parse_json(text).err().map(|cause| format!("it is not JSON: {cause}"))
            }
            Ok(_) => None,
        };
        Ok(Fetched { response: Some(response), text: text.ok().flatten(), error })
    }
}

fn columns(args: &FetchArgs, rows: &[Fetched]) -> Result<Vec<(&'static str, ArrayRef)>> {
    let responses = || rows.iter().map(|row| row.response.as_ref());
    let status: Int32Array = responses().map(|response| Some(i32::from(response?.status.as_u16()))).collect();
    let body: ArrayRef = match args.binary {
        true => Arc::new(BinaryArray::from_iter(responses().map(|response| Some(&response?.body)))),
        false => Arc::new(StringArray::from_iter(rows.iter().map(|row| row.text.as_deref()))),
    };
    let mut columns = vec![("status", Arc::new(status) as ArrayRef), ("body", body)];
    if args.response_headers {
        let mut maps = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        for response in responses() {
            // A cookie is a secret, and would be recorded under a job.
            for (name, all) in
                response.iter().flat_map(|it| it.headers.keys().map(|name| (name, it.headers.get_all(name))))
            {
                if name != SET_COOKIE {
                    maps.keys().append_value(name);
                    let values = all.iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
                    maps.values().append_value(Vec::from_iter(values).join(", "));
                }
            }
            maps.append(response.is_some())?;
        }
        columns.push(("headers", Arc::new(maps.finish())));
    }
    columns.push(("error", Arc::new(StringArray::from_iter(rows.iter().map(|row| row.error.as_deref())))));
    Ok(columns)
}
