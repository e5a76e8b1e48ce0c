//! What a call asks of each of its requests.

use std::time::Duration;

use anabranch_core::arrow::array::{Array, ArrayRef, AsArray};
use anabranch_core::arrow::datatypes::Field;
use anabranch_core::{Error, Result, Value};
use anabranch_values::Extension;
use reqwest::Method;
use reqwest::header::{CONTENT_LENGTH, HOST, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};

use super::credentials::Credentials;
use crate::extension;

/// The options that both functions take, checked once at bind.
#[derive(Default)]
pub(super) struct Options {
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    pub(super) credentials: Credentials,
    pub(super) timeout: Duration,
    pub(super) max_body_bytes: usize,
    pub(super) retries: u32,
    pub(super) is_idempotent: bool,
    pub(super) rate_limit: Option<f64>,
}

/// Declares an `Args` struct that starts with the given fields, and goes on with the options of every request.
macro_rules! request_args {
    (struct $name:ident { $($own:tt)* }) => {
        #[derive(anabranch_core::Args)]
        pub(super) struct $name {
            $($own)*
            /// The request's method.
            #[arg(default = "GET", choices = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])]
            method: String,
            /// Headers: a struct, a map, a JSON object, or lines of `Name: value`. Put credentials in a secret.
            #[arg(named)]
            headers: Option<anabranch_core::Value>,
            /// The name of an `http` secret. By default, the one whose scope fits the URL best is used.
            #[arg(named)]
            secret: Option<String>,
            /// How long one try may take, body included.
            #[arg(default = 30, gt = 0, le = 3600)]
            timeout_seconds: f64,
            /// The largest response body.
            #[arg(default = 16_777_216, ge = 0, le = 1_073_741_824)]
            max_body_bytes: usize,
            /// How often a request is repeated after a rate limit, a 5xx or a broken connection, if that is safe.
            #[arg(default = 4, ge = 0, le = 20)]
            retries: u32,
            /// Says that a POST or a PATCH is safe to repeat, as an `Idempotency-Key` header does.
            #[arg(default = false)]
            idempotent: bool,
            /// The most requests a second to each host. It can only lower the server's limit.
            #[arg(named, ge = crate::http::LEAST_RATE)]
            rate_limit: Option<f64>,
            #[arg(skip)]
            pub(super) options: crate::http::request::Options,
        }

        impl $name {
            fn check(bind: &mut anabranch_core::Bind<Self>, client: &crate::http::Client) -> anabranch_core::Result<()> {
                let args = bind.args();
                let method: reqwest::Method = args.method.parse().map_err(anabranch_core::Error::invalid)?;
                let headers = crate::http::request::headers(args.headers.as_ref())?;
                let options = crate::http::request::Options {
                    is_idempotent: args.idempotent,
                    credentials: crate::http::credentials::Credentials::gather(bind, args.secret.as_deref(), client.allowed_hosts()?)?,
                    timeout: std::time::Duration::from_secs_f64(args.timeout_seconds),
                    max_body_bytes: args.max_body_bytes,
                    retries: args.retries,
                    rate_limit: args.rate_limit,
                    method,
                    headers,
                };
                bind.args_mut().options = options;
                Ok(())
            }
        }
    };
}
pub(super) use request_args;

/// Errors name a header, and never show its value.
pub(super) fn headers(given: Option<&Value>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in given.map(pairs).transpose()?.unwrap_or_default() {
        let name = HeaderName::try_from(name.trim())
            .map_err(|_| Error::invalid("a header has a name that HTTP does not allow"))?;
        // A wrong length would cut the body short, or make its rest a second request.
        if [HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
            return Err(Error::invalid(format!(
                "header {name} cannot be set: it follows from the URL and the body"
            )));
        }
        let value = HeaderValue::try_from(value.trim())
            .map_err(|_| Error::invalid(format!("header {name} has a value that HTTP does not allow")))?;
        headers.append(name, value);
    }
    Ok(headers)
}

fn pairs(given: &Value) -> Result<Vec<(String, String)>> {
    let malformed = || {
        Error::invalid("headers must be a struct, a map, a JSON object of strings, or lines of `Name: value`")
    };
    let text = |field: &Field, array: &ArrayRef, row| {
        let value = array.slice(row, 1);
        match Extension::of(field) {
            Some(extension) => extension::text(extension, &value),
            None => Value::from_array(value).map(|value| value.to_string()),
        }
    };
    if let Some(fields) = given.array().as_struct_opt() {
        let present = fields
            .fields()
            .iter()
            .zip(fields.columns())
            .filter(|(_, column)| column.logical_null_count() == 0);
        return present.map(|(field, column)| Ok((field.name().clone(), text(field, column, 0)?))).collect();
    }
    if let Some(map) = given.array().as_map_opt() {
        let entries = map.value(0);
        let part = |part: usize, row| text(&entries.fields()[part], entries.column(part), row);
        let present = (0..entries.len()).filter(|&row| entries.column(1).is_valid(row));
        return present.map(|row| Ok((part(0, row)?, part(1, row)?))).collect();
    }
    let text = given
        .get::<String>()
        .or_else(|_| given.get::<Vec<String>>().map(|lines| lines.join("\n")))
        .map_err(|_| malformed())?;
    if text.trim_start().starts_with('{') {
        let object: std::collections::BTreeMap<String, String> =
            serde_json::from_str(&text).map_err(|_| malformed())?;
        return Ok(object.into_iter().collect());
    }
    let line = |line: &str| {
        line.split_once(':').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or_else(malformed)
    };
    text.lines().filter(|line| !line.trim().is_empty()).map(line).collect()
}
