//! Read-only catalogs: schemas of tables, views and macros, which every front end shows in its own way.
//!
//! ```
//! # use anabranch_core as anabranch;
//! use anabranch::arrow::datatypes::DataType;
//! use anabranch::catalog::{Catalog, Column, Schema, Table, View};
//!
//! let orders = Table::new("orders", "read_orders")
//!     .with_arg("status", "open")
//!     .with_columns([Column::new("id", DataType::Int64), Column::new("region", DataType::Utf8)])
//!     .with_required_filter(["region"]);
//! let europe = View::new("europe", "SELECT * FROM orders WHERE region = 'eu'");
//! let shop = Catalog::new("shop").with_schema(Schema::new("sales").with_table(orders).with_view(europe));
//! let builder = anabranch::Runtime::builder().catalogs([shop]);
//! ```
//!
//! One catalog always exists, and its schema `main` has every function. It is named `anabranch`, unless a front end is
//! given another name. A catalog that is declared under that name adds to it.
//!
//! Names are matched without regard to ASCII case, as SQL does.

mod column;
mod declared;
mod options;
mod rules;
mod schema;
mod sql;
mod table;

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

pub use self::column::Column;
pub(crate) use self::declared::{Catalogs, Freshness};
pub use self::schema::Schema;
pub use self::sql::{Macro, View};
pub use self::table::{ForeignKey, Table};
use crate::{AttachOptions, Param, Result};

/// The schema in which SQL looks for a name that has none.
pub const MAIN: &str = "main";

type Compute = dyn Fn(Attaching) -> BoxFuture<'static, Result<Vec<Schema>>> + Send + Sync;

/// What a client attaches. What cannot work is refused when the runtime is built.
#[derive(Clone)]
#[non_exhaustive]
#[must_use]
pub struct Catalog {
    /// The name in `ATTACH 'name'`.
    pub name: String,
    /// What it is, or nothing.
    pub comment: String,
    /// Keys and values of the author's choice.
    pub tags: Vec<(String, String)>,
    /// What a client may give when it attaches.
    pub options: Vec<Param>,
    /// Its contents.
    pub schemas: Vec<Schema>,
    computes: Vec<Arc<Compute>>,
}

/// Who attaches a catalog, and with what.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attaching {
    /// Without authentication that is `""`.
    pub principal: String,
    /// The catalog's options.
    pub options: AttachOptions,
}

impl Catalog {
    /// With no schemas.
    pub fn new(name: impl Into<String>) -> Self {
        let (comment, tags, options, schemas, computes) = Default::default();
        Self { name: name.into(), comment, tags, options, schemas, computes }
    }

    /// Says what it is.
    pub fn with_comment(self, comment: impl Into<String>) -> Self {
        Self { comment: comment.into(), ..self }
    }

    /// Adds a key and value for clients to show.
    pub fn with_tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.push((key.into(), value.into()));
        self
    }

    /// Adds an attach option: a [constant](Param::constant) of a declared type, with a name in lower case. It is required
    /// unless it has a default or may be NULL.
    ///
    /// SQL can read an option's value, and the store keeps it. So a credential is a [`Secret`](crate::Secret) instead.
    pub fn with_option(mut self, option: Param) -> Self {
        self.options.push(option.named());
        self
    }

    /// Adds a schema. One whose name is here already adds to that.
    pub fn with_schema(mut self, schema: Schema) -> Self {
        match self.schemas.iter_mut().find(|known| known.name.eq_ignore_ascii_case(&schema.name)) {
            Some(known) => known.extend(schema),
            None => self.schemas.push(schema),
        }
        self
    }

    /// Computes further schemas, with tables, views and macros, each time that a client attaches. An error refuses it.
    ///
    /// Later calls use the answer for a minute, and then ask again, as does another replica. It has the runtime's
    /// [deadline](crate::Limits::call_deadline), and must not block its thread.
    pub fn on_attach<F>(mut self, compute: impl Fn(Attaching) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Schema>>> + Send + 'static,
    {
        self.computes.push(Arc::new(move |attaching| compute(attaching).boxed()));
        self
    }

    /// The schema of this name.
    pub fn schema(&self, name: &str) -> Option<&Schema> {
        self.schemas.iter().find(|schema| schema.name.eq_ignore_ascii_case(name))
    }

    /// With all that another of the same name has.
    fn and(mut self, other: Self) -> Self {
        if self.comment.is_empty() {
            self.comment = other.comment;
        }
        self.tags.extend(other.tags);
        self.options.extend(other.options);
        self.computes.extend(other.computes);
        other.schemas.into_iter().fold(self, Self::with_schema)
    }

    /// The same, with no schemas.
    pub(crate) fn head(&self) -> Self {
        let (comment, tags, options) = (self.comment.clone(), self.tags.clone(), self.options.clone());
        Self { comment, tags, options, ..Self::new(&self.name) }
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalog")
            .field("name", &self.name)
            .field("schemas", &self.schemas)
            .finish_non_exhaustive()
    }
}
