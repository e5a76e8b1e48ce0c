//! A schema: a namespace within a catalog.

use super::{Macro, Table, View};

/// Tables, views, macros and functions under one name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct Schema {
    /// Its name.
    pub name: String,
    /// What it holds, or nothing.
    pub comment: String,
    /// Keys and values of the author's choice.
    pub tags: Vec<(String, String)>,
    /// Its tables.
    pub tables: Vec<Table>,
    /// Its views.
    pub views: Vec<View>,
    /// Its macros.
    pub macros: Vec<Macro>,
    /// Each function's name here, and the name under which the runtime has it.
    pub functions: Vec<(String, String)>,
}

impl Schema {
    /// With nothing in it.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Says what it holds.
    pub fn with_comment(self, comment: impl Into<String>) -> Self {
        Self { comment: comment.into(), ..self }
    }

    /// Adds a key and value for clients to show.
    pub fn with_tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.push((key.into(), value.into()));
        self
    }

    /// Adds a table.
    pub fn with_table(self, table: Table) -> Self {
        self.with_tables([table])
    }

    /// Adds several.
    pub fn with_tables(mut self, tables: impl IntoIterator<Item = Table>) -> Self {
        self.tables.extend(tables);
        self
    }

    /// Adds a view.
    pub fn with_view(mut self, view: View) -> Self {
        self.views.push(view);
        self
    }

    /// Adds a macro.
    pub fn with_macro(mut self, definition: Macro) -> Self {
        self.macros.push(definition);
        self
    }

    /// Lists one of the runtime's functions here. A table's function need not be listed.
    pub fn with_function(self, function: &str) -> Self {
        self.with_function_as(function, function)
    }

    /// The same under another name, so that two schemas can each have their own function of one name.
    pub fn with_function_as(mut self, function: &str, name: &str) -> Self {
        self.functions.push((name.into(), function.into()));
        self
    }

    /// The table of this name.
    pub fn table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.name.eq_ignore_ascii_case(name))
    }

    /// The view of this name.
    pub fn view(&self, name: &str) -> Option<&View> {
        self.views.iter().find(|view| view.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn extend(&mut self, other: Self) {
        if self.comment.is_empty() {
            self.comment = other.comment;
        }
        self.tags.extend(other.tags);
        self.tables.extend(other.tables);
        self.views.extend(other.views);
        self.macros.extend(other.macros);
        self.functions.extend(other.functions);
    }
}
