//! Where functions run, and how a session calls them.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anabranch_core::front_end::{Caller, renamed};
use anabranch_core::{Call, Kind, Result, Runtime};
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
    is_wanted: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    edit: Arc<dyn Fn(Call) -> Call + Send + Sync>,
}

#[derive(Clone)]
enum Place {
    Local(Runtime),
    #[cfg(feature = "flight")]
    Remote(Client),
}

impl Source {
    fn at(place: Place) -> Self {
        Self {
            place,
            prefix: String::new(),
            principal: None,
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

    pub(crate) async fn functions(self) -> Result<Vec<Callee>> {
        let overloads = match &self.place {
            Place::Local(runtime) => {
                let functions = runtime.functions_for(self.principal.as_deref().unwrap_or_default());
                Vec::from_iter(functions.map(Overload::local))
            }
            #[cfg(feature = "flight")]
            Place::Remote(_) if self.principal.is_some() => {
                return Err(anabranch_core::Error::invalid(
                    "a server goes by the client's token, and takes no principal",
                ));
            }
            #[cfg(feature = "flight")]
            Place::Remote(client) => {
                client.functions().await?.into_iter().filter_map(Overload::remote).collect()
            }
        };
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for overload in overloads.into_iter().filter(|overload| (self.is_wanted)(&overload.name)) {
            by_name.entry(overload.name.clone()).or_default().push(overload);
        }
        let callee = |(name, overloads)| {
            Callee(Arc::new(Listed {
                name: format!("{}{name}", self.prefix),
                source: self.clone(),
                overloads,
            }))
        };
        Ok(by_name.into_iter().map(callee).collect())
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

/// A function under its name in the session. Two are equal only if they came from one registration.
#[derive(Clone)]
pub(crate) struct Callee(Arc<Listed>);

struct Listed {
    name: String,
    source: Source,
    overloads: Vec<Overload>,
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
        let Source { principal, edit, .. } = &self.0.source;
        edit(principal.iter().fold(renamed(call, &self.overloads()[0].name), Call::principal))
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
