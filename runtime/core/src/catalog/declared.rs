//! The catalogs that a runtime serves, and what they were found to hold when they were last attached.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::rules::refusal;
use super::{Attaching, Catalog, MAIN, Schema, Table};
use crate::error::list;
use crate::recent::Recent;
use crate::registry::Registry;
use crate::{Attach, AttachOptions, Error, ErrorKind, Result};

/// For so long a computed catalog answers the calls that follow an attach.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// How many are kept. Any other is computed again.
const KEPT: usize = 256;

/// Whether an earlier answer will do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    Now,
    Recent,
}

pub(crate) struct Catalogs {
    declared: Vec<Arc<Catalog>>,
    computed: Recent<Key, Computed>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    catalog: String,
    is_home: bool,
    principal: String,
    options: Vec<u8>,
}

struct Computed {
    begun: Instant,
    contents: OnceCell<Arc<Catalog>>,
}

impl Catalogs {
    pub(crate) fn new(catalogs: Vec<Catalog>, registry: &Registry) -> Result<Self> {
        let mut merged = Vec::<Catalog>::new();
        for catalog in catalogs {
            match merged.iter_mut().find(|earlier| earlier.name.eq_ignore_ascii_case(&catalog.name)) {
                Some(earlier) => *earlier = earlier.clone().and(catalog),
                None => merged.push(catalog),
            }
        }
        let declared = merged.into_iter().map(|catalog| catalog.checked(registry).map(Arc::new));
        Ok(Self { declared: declared.collect::<Result<_>>()?, computed: Recent::new(KEPT) })
    }

    /// As they were declared. `home` names the one that has every function, which comes first.
    pub(crate) fn all(&self, home: &str) -> impl Iterator<Item = Arc<Catalog>> {
        let is_home = |catalog: &&Arc<Catalog>| catalog.name.eq_ignore_ascii_case(home);
        let first = self.declared.iter().find(is_home).cloned().unwrap_or_else(|| Catalog::new(home).into());
        [first].into_iter().chain(self.declared.iter().filter(move |it| !is_home(it)).cloned())
    }

    pub(crate) fn find(&self, home: &str, attach: &Attach) -> Result<(Arc<Catalog>, AttachOptions)> {
        let Some(catalog) = self.all(home).find(|it| it.name.eq_ignore_ascii_case(&attach.catalog)) else {
            let (asked, known) = (&attach.catalog, list(self.all(home).map(|it| format!("'{}'", it.name))));
            let message = format!("there is no catalog {asked:?}; the ones to attach are {known}");
            return Err(Error::new(ErrorKind::NotFound, "unknown_catalog", message));
        };
        catalog.admit(&attach.options).map(|options| (catalog, options))
    }

    /// A declared catalog with all that is computed for it. Callers that ask at once share one answer.
    pub(crate) async fn contents(
        &self,
        (declared, is_home): (&Arc<Catalog>, bool),
        attaching: Attaching,
        freshness: Freshness,
        (registry, deadline): (&Registry, Duration),
    ) -> Result<Arc<Catalog>> {
        if declared.computes.is_empty() && !is_home {
            return Ok(declared.clone());
        }
        let (catalog, principal) = (declared.name.clone(), attaching.principal.clone());
        let options = postcard::to_stdvec(&attaching.options.0).map_err(Error::failed)?;
        let key = Key { catalog, is_home, principal, options };
        if freshness == Freshness::Now || self.computed.get(&key).is_some_and(|it| it.is_stale()) {
            self.computed.remove(&key);
        }
        let unasked = Arc::new(Computed { begun: Instant::now(), contents: OnceCell::new() });
        let computed = self.computed.get_or_insert(key, unasked, 1);
        let compute = || async {
            let schemas = run_compute(declared, attaching, deadline).await?;
            let catalog = schemas.into_iter().fold(Catalog::clone(declared), Catalog::with_schema);
            let catalog = if is_home { with_functions_tables(catalog, registry) } else { catalog };
            catalog.checked(registry).map(Arc::new)
        };
        computed.contents.get_or_try_init(compute).await.cloned()
    }

    pub(crate) fn sweep(&self) {
        self.computed.retain(|computed, _| !computed.is_stale());
    }
}

impl Computed {
    fn is_stale(&self) -> bool {
        self.contents.initialized() && self.begun.elapsed() > KEPT_FOR
    }
}

async fn run_compute(catalog: &Catalog, attaching: Attaching, deadline: Duration) -> Result<Vec<Schema>> {
    let computing = async { try_join_all(catalog.computes.iter().map(|it| it(attaching.clone()))).await };
    let title = format!("the catalog {:?}", catalog.name);
    let schemas = match timeout(deadline, AssertUnwindSafe(computing).catch_unwind()).await {
        Ok(Ok(schemas)) => schemas.map(|each| each.concat()),
        Ok(Err(panic)) => Err(Error::panicked(&*panic)),
        Err(_) => {
            let message = format!("it took longer than call_deadline = {deadline:?}");
            Err(Error::new(ErrorKind::DeadlineExceeded, "deadline_exceeded", message))
        }
    };
    let schemas = schemas.map_err(|error| error.reworded(|why| format!("{title}: {why}")))?;
    // A function can thus be found in the catalog as it was declared.
    match schemas.iter().all(|schema| schema.functions.is_empty()) {
        true => Ok(schemas),
        false => Err(refusal(title, "functions are declared with it, and not computed at an attach".into())),
    }
}

/// Adds the tables that functions have declared for themselves. Of two with one name, the first stands.
fn with_functions_tables(catalog: Catalog, registry: &Registry) -> Catalog {
    let mut main = Schema::new(MAIN);
    for function in registry.entries().flat_map(|entry| &entry.overloads) {
        let Some(name) =
            function.metadata().table.as_ref().filter(|it| !it.is_empty() && main.table(it).is_none())
        else {
            continue;
        };
        let table = Table::new(name, function.name()).with_comment(function.description());
        main.tables.push(Table { tags: function.metadata().tags.clone(), ..table });
    }
    catalog.with_schema(main)
}
