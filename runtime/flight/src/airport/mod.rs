//! The dialect of DuckDB's Airport extension.
//!
//! A catalog has two names. Under the plain one no call depends on an earlier one, so any replica can answer it.
//! Under the strict one the server refuses what Airport might get wrong, even where it would have been right.

mod actions;
mod answers;
mod binds;
mod catalog;
mod descriptor;
mod exchange;
mod filters;
mod msgpack;
mod offer;
mod output;
mod resends;
mod scan;
mod validity;

use std::sync::Arc;

use anabranch_core::front_end::{Account, Attached, attached, home, resolve};
use anabranch_core::{At, Attach, Call, Param, Result, Runtime};
use arrow::datatypes::Schema;
use http::{HeaderMap, HeaderValue};

use self::answers::Guard;
pub(crate) use self::binds::Binds;
use crate::call::value;
use crate::service::{FlightService, Messages};
use crate::wire::Reader;
use crate::wire::status::{bad_request, invalid};

/// The header that Airport sends with every call.
const USER_AGENT: &str = "airport-user-agent";

/// The header that a scan shares with its bind.
const TRACE_ID: &str = "airport-trace-id";

/// The header that names the attached catalog.
const CATALOG: &str = "airport-catalog";

/// What the catalog's strict name ends in.
const STRICT: &str = "_strict";

/// The header that names the schema whose functions `ListFlights` asks for.
const SCHEMA_FILTER: &str = "airport-list-flights-filter-schema";

/// The catalog that a name stands for, and whether it is the strict name.
fn catalog_named<'a>(runtime: &Runtime, name: &'a str) -> (&'a str, bool) {
    let exists = |name: &str| runtime.catalogs().iter().any(|it| it.name.eq_ignore_ascii_case(name));
    name.strip_suffix(STRICT)
        .filter(|plain| !exists(name) && exists(plain))
        .map_or((name, false), |it| (it, true))
}

/// Whether a call is in this dialect.
pub(crate) fn is_spoken(headers: &HeaderMap) -> bool {
    headers.contains_key(USER_AGENT)
}

/// Answers one gRPC call.
pub(crate) struct Airport {
    runtime: Runtime,
    principal: String,
    account: Account,
    max_message_bytes: usize,
    binds: Arc<Binds>,
    /// As the client spelled it.
    catalog: String,
    is_strict: bool,
    guard: Guard,
    trace_id: Option<HeaderValue>,
    schema_filter: Option<HeaderValue>,
}

impl Airport {
    pub(crate) fn new(
        service: &FlightService,
        principal: String,
        account: Account,
        headers: &HeaderMap,
    ) -> Self {
        let (runtime, binds) = (service.runtime.clone(), service.airport_binds.clone());
        let [trace_id, schema_filter] = [TRACE_ID, SCHEMA_FILTER].map(|name| headers.get(name).cloned());
        let catalog =
            headers.get(CATALOG).and_then(|name| name.to_str().ok()).unwrap_or(home(&runtime)).to_owned();
        let (_, is_strict) = catalog_named(&runtime, &catalog);
        let guard = match (is_strict, service.allows_airport_joins) {
            (true, _) => Guard::Always,
            (false, false) => Guard::IfRowsFlowed,
            (false, true) => Guard::Never,
        };
        let max_message_bytes = service.max_message_bytes;
        Self {
            runtime,
            principal,
            account,
            max_message_bytes,
            binds,
            catalog,
            is_strict,
            guard,
            trace_id,
            schema_filter,
        }
    }

    pub(crate) async fn answer(self, method: String, reader: Reader) -> Result<Messages> {
        match method.as_str() {
            "DoAction" => self.do_action(reader).await,
            "ListFlights" => self.list_flights(reader).await,
            "DoGet" => self.do_get(reader).await,
            "DoExchange" => self.do_exchange(reader).await,
            _ => Err(invalid(
                "not_offered",
                "with Airport, ATTACH a catalog, and read its tables or call its functions",
            )),
        }
    }

    /// Airport has no attach options, so each has its default.
    fn attached(&self, name: &str) -> Result<Attached> {
        attached(&self.runtime, &Attach::new(catalog_named(&self.runtime, name).0), &self.principal)
    }

    /// The call that a descriptor names. A function's `arguments` are an IPC stream of one row, or empty.
    async fn call(&self, descriptor: &[u8], arguments: &[u8], at: Option<At>) -> Result<Call> {
        let call = match &descriptor::path(descriptor)?[..] {
            [function] => self.function_call(function, arguments)?,
            [catalog, function] => self.function_call(function, arguments)?.attach(Attach::new(catalog)),
            [catalog, schema, table, fingerprint] => {
                Call::table(schema, table).attach(Attach::new(catalog)).fingerprint(fingerprint)
            }
            _ => {
                return Err(bad_request(
                    "a descriptor is the path with which a function or a table was listed",
                ));
            }
        };
        resolve(&self.runtime, at.into_iter().fold(call.principal(&self.principal), Call::at)).await
    }

    fn function_call(&self, name: &str, arguments: &[u8]) -> Result<Call> {
        let overloads = self.runtime.function_for(&self.principal, name)?;
        offer::signatures(overloads)?;
        let is_named = |name: &str| {
            let mut params = overloads.iter().flat_map(|function| function.params());
            params.any(|param: &Param| param.is_named() && param.name() == name)
        };
        let mut call = Call::new(name);
        for (name, value) in value::from_row("parameters", arguments, self.max_message_bytes)? {
            // A named argument that was left out comes as NULL.
            if !(value.is_null() && is_named(&name)) {
                call = call.arg(name, value);
            }
        }
        Ok(call)
    }

    /// Notes the columns of a scan's bind.
    fn note_columns(&self, schema: &Schema) -> Result<()> {
        let Some(trace_id) = &self.trace_id else { return Ok(()) };
        self.binds.note((&self.principal, trace_id), schema)
    }

    /// Refuses a scan whose columns are no longer those of its bind, or if strict, may not be.
    fn confirm_columns(&self, schema: &Schema) -> Result<()> {
        if self.is_strict {
            self.binds.expect_known(self.trace_id.as_ref().map(|id| (&self.principal, id)))?;
        }
        self.note_columns(schema)
    }
}
