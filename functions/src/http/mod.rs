//! Enriching a table from a REST API: `http_fetch` and `http_paginate`.

mod client;
mod credentials;
mod fetch;
mod pace;
mod paginate;
mod pause;
mod request;
mod response;
mod tries;

use std::sync::Arc;

use anabranch_core::{Function, Stability};

use self::client::Client;
use crate::Access;

/// One request in about three minutes.
pub(crate) const LEAST_RATE: f64 = 0.005;

/// `http_fetch(url)` and `http_paginate(url)`, which share connections and rate limits.
pub fn http(access: &Access) -> Vec<Function> {
    let client = Arc::new(Client::new(access.clone()));
    let row_by_row = |function: Function| {
        function
            .with_input_rows_per_call(1)
            .with_max_workers(access.http_workers())
            // Or DuckDB's extension would send only the distinct rows of each chunk.
            .with_stability(Stability::Volatile)
            // The client knows which requests are safe to repeat, and the supervisor does not.
            .without_restarts()
    };
    vec![row_by_row(fetch::function(&client)), row_by_row(paginate::function(&client))]
}
