//! What a function tells query planners and catalogs about itself.

use crate::{Function, SecretLookup, SecretType};

/// What a function [declares](Function::with_stability) for query planners and catalogs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metadata {
    /// Whether equal arguments give equal results.
    pub stability: Stability,
    /// Whether a NULL argument can give something other than NULL.
    pub handles_nulls: bool,
    /// How a scalar's result follows each positional argument. Empty if that is not known.
    pub monotonicity: Vec<Monotonicity>,
    /// The groups that a catalog lists it in.
    pub categories: Vec<String>,
    /// Keys and values of the author's choice.
    pub tags: Vec<(String, String)>,
    /// How to call it.
    pub examples: Vec<Example>,
    /// Whether it is worth telling which columns are wanted.
    pub projection_pushdown: bool,
    /// Whether it is worth sending filters to.
    pub filter_pushdown: bool,
    /// Whether it honours a [`Sample`](crate::Sample).
    pub sampling: bool,
    /// Whether it honours an [`At`](crate::At).
    pub time_travel: bool,
    /// The COPY format that it reads, as a table function, or writes, as a buffering function.
    pub copy_format: Option<String>,
    /// The name of a table that stands for it.
    pub table: Option<String>,
    /// The secrets that clients should send with every call.
    pub secrets: Vec<SecretLookup>,
    /// The kinds of secret that it introduces.
    pub secret_types: Vec<SecretType>,
    /// Whether the same call gives the same rows for ever.
    pub has_unchanging_rows: bool,
    pub(crate) checking_arguments: Vec<String>,
}

/// Whether equal arguments give equal results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stability {
    /// Always. An engine may then fold constants, and send each distinct row only once.
    #[default]
    Consistent,
    /// Within one query.
    ConsistentWithinQuery,
    /// Not at all, or each call matters. An engine must send every row.
    Volatile,
}

/// How a result changes as one argument grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Monotonicity {
    /// In no known way.
    Unknown,
    /// Not at all.
    Constant,
    /// It never falls.
    NonDecreasing,
    /// It always grows.
    StrictlyIncreasing,
    /// It never grows.
    NonIncreasing,
    /// It always falls.
    StrictlyDecreasing,
}

/// A call to show in a catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// The query.
    pub sql: String,
    /// What it shows.
    pub description: String,
}

impl Function {
    /// What it has declared with the methods below.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Says whether equal arguments give equal results. By default they do.
    pub fn with_stability(self, stability: Stability) -> Self {
        self.declare(|metadata| metadata.stability = stability)
    }

    /// Says that an argument can fail a row, and changes no answer. A [job](crate::Call::job) then shares its answers
    /// among all the values of that argument.
    pub fn with_checking_argument(self, name: impl Into<String>) -> Self {
        self.declare(|metadata| metadata.checking_arguments.push(name.into()))
    }

    /// Says that a NULL argument can give something other than NULL, so that an engine must still call it.
    pub fn with_null_handling(self) -> Self {
        self.declare(|metadata| metadata.handles_nulls = true)
    }

    /// Says how a scalar's result follows each of its positional arguments.
    pub fn with_monotonicity(self, each: impl IntoIterator<Item = Monotonicity>) -> Self {
        self.declare(|metadata| metadata.monotonicity = each.into_iter().collect())
    }

    /// Lists it in a group.
    pub fn with_category(self, category: impl Into<String>) -> Self {
        self.declare(|metadata| metadata.categories.push(category.into()))
    }

    /// Adds a key and value for catalogs to show.
    pub fn with_tag(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.declare(|metadata| metadata.tags.push((key.into(), value.into())))
    }

    /// Adds a query that shows how to call it.
    pub fn with_example(self, sql: impl Into<String>, description: impl Into<String>) -> Self {
        self.declare(|metadata| {
            metadata.examples.push(Example { sql: sql.into(), description: description.into() })
        })
    }

    /// Asks to be told which columns are [needed](crate::Context::needs_column), so that it can skip the others.
    pub fn with_projection_pushdown(self) -> Self {
        self.declare(|metadata| metadata.projection_pushdown = true)
    }

    /// Asks engines for their [filters](crate::Context::filters). The runtime applies them to the output, so the
    /// handler is free to use them or not.
    pub fn with_filter_pushdown(self) -> Self {
        self.declare(|metadata| metadata.filter_pushdown = true)
    }

    /// Promises to honour a [sample](crate::Context::sample). Without this, a call that asks for one is refused.
    pub fn with_sampling(self) -> Self {
        self.declare(|metadata| metadata.sampling = true)
    }

    /// Promises to honour an [`AT` clause](crate::Bind::at). Without this, a call that has one is refused.
    pub fn with_time_travel(self) -> Self {
        self.declare(|metadata| metadata.time_travel = true)
    }

    /// Promises that the same call of a table function gives the same rows for ever, so that it may
    /// [state their bounds](crate::Bind::set_statistics).
    pub fn with_unchanging_rows(self) -> Self {
        self.declare(|metadata| metadata.has_unchanging_rows = true)
    }

    /// Offers it as a COPY format: FROM for a table function, and TO for a buffering one. The statement's
    /// options are its named arguments, and the file goes to its argument `path`, if it has one.
    pub fn with_copy_format(self, format: impl Into<String>) -> Self {
        self.declare(|metadata| metadata.copy_format = Some(format.into()))
    }

    /// Offers a table function that needs no argument as a table too, which SQL's `AT` clause requires. It is short for a
    /// [`Table`](crate::catalog::Table) in the schema `main` of the catalog that has every function.
    pub fn with_table(self, name: impl Into<String>) -> Self {
        self.declare(|metadata| metadata.table = Some(name.into()))
    }

    /// Asks clients to send a secret with every call, which spares `bind` a second round.
    pub fn with_secret(self, lookup: SecretLookup) -> Self {
        self.declare(|metadata| metadata.secrets.push(lookup))
    }

    /// Introduces a kind of secret, so that users can create one in their client.
    pub fn with_secret_type(self, secret_type: SecretType) -> Self {
        self.declare(|metadata| metadata.secret_types.push(secret_type))
    }

    fn declare(mut self, edit: impl FnOnce(&mut Metadata)) -> Self {
        edit(std::sync::Arc::make_mut(&mut self.metadata));
        self
    }
}
