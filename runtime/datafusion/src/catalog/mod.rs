//! A catalog of a source as one of DataFusion's.

// Each imports only from those above it.
mod listing;

mod plans;

mod relation;

mod refusals;

mod provider;

use std::sync::Arc;

use anabranch_core::Attach;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

use self::listing::Listing;
use self::provider::AttachedCatalog;
use self::refusals::add_refusals;
use crate::error::external;
use crate::register::add_guard_rule;
use crate::scope::threaded_runtime;
use crate::source::Source;

/// Shows a catalog of a runtime, or of a server's client, in a session. Its tables and views are then `alias.schema.name`.
///
/// It is listed once, and a table whose columns have changed since fails with `schema_changed`. An alias that the session
/// has is refused, and `DROP DATABASE alias` frees it. Like [`register`](crate::register), the first call makes the
/// session forget its prepared statements.
pub async fn attach(
    session: &SessionContext,
    source: impl Into<Source>,
    alias: &str,
    attach: Attach,
) -> Result<()> {
    let source = source.into();
    threaded_runtime()?;
    let listing = Listing::fetch(source, attach, alias, session.state()).await.map_err(external)?;
    let state = session.state_ref();
    let mut state = state.write();
    if state.catalog_list().catalog(alias).is_some() {
        return plan_err!("the session has a catalog `{alias}` already. Choose another alias");
    }
    state.catalog_list().register_catalog(alias.to_owned(), Arc::new(AttachedCatalog(Arc::new(listing))));
    add_guard_rule(&mut state);
    add_refusals(&mut state)
}
