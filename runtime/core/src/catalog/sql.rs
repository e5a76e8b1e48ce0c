//! Views and macros: SQL text that the client's engine parses and runs, in its own dialect.

use crate::Value;

/// A query under a name. Bare names in it are those of its own schema. It must not name the catalog, whose alias the
/// user chooses.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct View {
    /// Its name.
    pub name: String,
    /// A `SELECT`.
    pub sql: String,
    /// What it shows, or nothing.
    pub comment: String,
    /// Keys and values of the author's choice.
    pub tags: Vec<(String, String)>,
    /// Comments by column.
    pub column_comments: Vec<(String, String)>,
}

impl View {
    /// With no comment.
    pub fn new(name: impl Into<String>, sql: impl Into<String>) -> Self {
        let (comment, tags, column_comments) = Default::default();
        Self { name: name.into(), sql: sql.into(), comment, tags, column_comments }
    }

    /// Says what it shows.
    pub fn with_comment(self, comment: impl Into<String>) -> Self {
        Self { comment: comment.into(), ..self }
    }

    /// Adds a key and value for clients to show.
    pub fn with_tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.push((key.into(), value.into()));
        self
    }

    /// Says what one of its columns is.
    pub fn with_column_comment(mut self, column: impl Into<String>, comment: impl Into<String>) -> Self {
        self.column_comments.push((column.into(), comment.into()));
        self
    }
}

/// An expression or a query with parameters, which DuckDB expands where it is called. So unlike a view, it cannot name
/// the tables of its catalog.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Macro {
    /// Its name.
    pub name: String,
    /// Whether it is a query, and not an expression.
    pub is_table: bool,
    /// Its parameters, each with its default if it has one.
    pub params: Vec<(String, Option<Value>)>,
    /// What it expands to.
    pub sql: String,
    /// What it does, or nothing.
    pub comment: String,
    /// Keys and values of the author's choice.
    pub tags: Vec<(String, String)>,
    /// Comments by parameter.
    pub param_comments: Vec<(String, String)>,
}

impl Macro {
    /// An expression of these parameters.
    pub fn scalar<'a>(name: &str, params: impl IntoIterator<Item = &'a str>, sql: impl Into<String>) -> Self {
        let params = params.into_iter().map(|param| (param.to_owned(), None)).collect();
        let (comment, tags, param_comments) = Default::default();
        Self { name: name.into(), is_table: false, params, sql: sql.into(), comment, tags, param_comments }
    }

    /// A query with these parameters.
    pub fn table<'a>(name: &str, params: impl IntoIterator<Item = &'a str>, sql: impl Into<String>) -> Self {
        Self { is_table: true, ..Self::scalar(name, params, sql) }
    }

    /// Adds a last parameter, which may be left out.
    pub fn with_default(mut self, param: impl Into<String>, default: impl Into<Value>) -> Self {
        self.params.push((param.into(), Some(default.into())));
        self
    }

    /// Says what it does.
    pub fn with_comment(self, comment: impl Into<String>) -> Self {
        Self { comment: comment.into(), ..self }
    }

    /// Adds a key and value for clients to show.
    pub fn with_tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.push((key.into(), value.into()));
        self
    }

    /// Says what one of its parameters is.
    pub fn with_param_comment(mut self, param: impl Into<String>, comment: impl Into<String>) -> Self {
        self.param_comments.push((param.into(), comment.into()));
        self
    }
}
