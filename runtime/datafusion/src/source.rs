//! Where functions run, and how a session calls them.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anabranch_core::catalog::Catalog;
use anabranch_core::front_end::{Caller, find_schema, renamed};
use anabranch_core::{Attach, Call, Kind, Result, Runtime};
#[cfg(feature = "flight")]
use anabranch_flight::Client;
use datafusion::logical_expr::Volatility;

use crate::overload::Overload;

/// A runtime or a client of a server, with how its functions are named and called. Either converts into one.
#[derive(Clone)]
#[must_use]
pub struct Source {
    place: Place,
    prefix: String,
    principal: Option<String>,
    /// The catalog that calls go through, and a schema of it.
    within: Option<(Attach, String)>,
    is_wanted: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    edit: Arc<dyn Fn(Call) -> Call + Send + Sync>,
}

#[derive(Clone)]
enum Place {
    Local(Runtime),
    #[cfg(feature = "flight")]
    Remote(Client),
}

/// The overloads of each function, by the source's name for it.
pub(crate) type Functions = BTreeMap<String, Arc<[Overload]>>;

impl Source {
    fn at(place: Place) -> Self {
        Self {
            place,
            prefix: String::new(),
            principal: None,
            within: None,
            is_wanted: Arc::new(|_| true),
            edit: Arc::new(|call| call),
        }
    }

    /// Puts this before the name of each function, in SQL and in the calls of a `DataFrame`.
    pub fn with_prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Registers only the functions whose name, without the prefix, passes a test.
    pub fn with_only(self, is_wanted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { is_wanted: Arc::new(is_wanted), ..self }
    }

    /// Names who calls a runtime, and registers only what they may call. A server goes by the client's token, so
    /// there this is refused.
    pub fn with_principal(self, principal: impl Into<String>) -> Self {
        Self { principal: Some(principal.into()), ..self }
    }

    /// Adds to each call what SQL cannot say, such as a secret, a setting or a job. The call has no prefix by then.
    pub fn with_calls(self, edit: impl Fn(Call) -> Call + Send + Sync + 'static) -> Self {
        Self { edit: Arc::new(edit), ..self }
    }

    /// Registers only the functions that a schema of a catalog lists, under their names there, and calls them with the
    /// catalog's options.
    pub fn with_schema(self, attach: Attach, schema: impl Into<String>) -> Self {
        Self { within: Some((attach, schema.into())), ..self }
    }

    /// The functions to register.
    pub(crate) async fn callees(&self) -> Result<Vec<Callee>> {
        let functions = self.functions().await?;
        let names = match &self.within {
            None => Vec::from_iter(functions.keys().map(|name| (name.clone(), name.clone()))),
            Some((attach, schema)) => find_schema(&self.catalog(attach).await?, schema)?.functions.clone(),
        };
        let wanted = names.into_iter().filter(|(name, _)| (self.is_wanted)(name));
        let callee = |(name, function)| {
            Some(self.callee(format!("{}{name}", self.prefix), functions.get(&function)?.clone()))
        };
        Ok(wanted.filter_map(callee).collect())
    }

    pub(crate) fn callee(&self, name: String, overloads: Arc<[Overload]>) -> Callee {
        Callee(Arc::new(Listed { name, source: self.clone(), overloads }))
    }

    pub(crate) async fn functions(&self) -> Result<Functions> {
        let principal = self.principal()?;
        let overloads = match &self.place {
            Place::Local(runtime) => Vec::from_iter(runtime.functions_for(principal).map(Overload::local)),
            #[cfg(feature = "flight")]
            Place::Remote(client) => {
                client.functions().await?.into_iter().filter_map(Overload::remote).collect()
            }
        };
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for overload in overloads {
            by_name.entry(overload.name.clone()).or_default().push(overload);
        }
        Ok(by_name.into_iter().map(|(name, overloads)| (name, overloads.into())).collect())
    }

    pub(crate) async fn catalog(&self, attach: &Attach) -> Result<Catalog> {
        let principal = self.principal()?;
        match &self.place {
            Place::Local(runtime) => runtime.attach(attach, principal).await,
            #[cfg(feature = "flight")]
            Place::Remote(client) => client.attach(attach).await,
        }
    }

    fn principal(&self) -> Result<&str> {
        match (&self.place, &self.principal) {
            #[cfg(feature = "flight")]
            (Place::Remote(_), Some(_)) => Err(anabranch_core::Error::invalid(
                "a server goes by the client's token, and takes no principal",
            )),
            (_, principal) => Ok(principal.as_deref().unwrap_or_default()),
        }
    }
}

impl From<&Runtime> for Source {
    fn from(runtime: &Runtime) -> Self {
        Self::at(Place::Local(runtime.clone()))
    }
}

#[cfg(feature = "flight")]
impl From<&Client> for Source {
    fn from(client: &Client) -> Self {
        Self::at(Place::Remote(client.clone()))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

/// A function or a table, under its name in the session. Two are equal only if they came from one registration.
#[derive(Clone)]
pub(crate) struct Callee(Arc<Listed>);

struct Listed {
    name: String,
    source: Source,
    overloads: Arc<[Overload]>,
}

impl Callee {
    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn overloads(&self) -> &[Overload] {
        &self.0.overloads
    }

    pub(crate) fn kind(&self) -> Kind {
        self.overloads()[0].kind
    }

    pub(crate) fn has_finalize(&self) -> bool {
        self.overloads()[0].has_finalize
    }

    pub(crate) fn volatility(&self) -> Volatility {
        self.overloads().iter().map(|overload| overload.volatility).fold(Volatility::Immutable, Ord::max)
    }

    /// The call as its source gets it.
    pub(crate) fn address(&self, call: Call) -> Call {
        let Source { principal, within, edit, .. } = &self.0.source;
        let call = principal.iter().fold(renamed(call, &self.overloads()[0].name), Call::principal);
        edit(within.iter().fold(call, |call, (attach, _)| call.attach(attach.clone())))
    }

    pub(crate) fn caller(&self) -> &dyn Caller {
        match &self.0.source.place {
            Place::Local(runtime) => runtime,
            #[cfg(feature = "flight")]
            Place::Remote(client) => client,
        }
    }

    pub(crate) fn runtime(&self) -> Option<&Runtime> {
        match &self.0.source.place {
            Place::Local(runtime) => Some(runtime),
            #[cfg(feature = "flight")]
            Place::Remote(_) => None,
        }
    }
}

impl PartialEq for Callee {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Callee {}

impl Hash for Callee {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Debug for Callee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
