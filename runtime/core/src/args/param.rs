//! One declared parameter, with its constraints.

use std::cmp::Ordering;
use std::fmt;

use anabranch_values::Extension;
use arrow::array::make_comparator;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use regex::Regex;

use super::{Value, convert};
use crate::error::list;
use crate::{Error, Result};

/// One parameter of a function. `#[derive(Args)]` makes them, and a [`Declaration`](crate::Declaration) takes them.
#[derive(Clone, Debug, Default)]
pub struct Param {
    name: String,
    doc: String,
    data_type: Option<DataType>,
    column: bool,
    named: bool,
    setting: bool,
    varargs: bool,
    nullable: bool,
    default: Option<Value>,
    bounds: Vec<(Bound, Value)>,
    choices: Vec<Value>,
    pattern: Option<(String, Result<Regex, regex::Error>)>,
    type_tests: Vec<(&'static str, TypeTest)>,
}

type TypeTest = fn(&DataType) -> bool;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    Ge,
    Gt,
    Le,
    Lt,
}

impl Bound {
    fn is_lower(self) -> bool {
        matches!(self, Self::Ge | Self::Gt)
    }

    fn rule(self) -> (&'static str, fn(Ordering) -> bool) {
        match self {
            Self::Ge => (">=", Ordering::is_ge),
            Self::Gt => (">", Ordering::is_gt),
            Self::Le => ("<=", Ordering::is_le),
            Self::Lt => ("<", Ordering::is_lt),
        }
    }
}

impl Param {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its doc comment.
    pub fn doc(&self) -> &str {
        &self.doc
    }

    /// Its type, or `None` for any.
    pub fn data_type(&self) -> Option<&DataType> {
        self.data_type.as_ref()
    }

    /// Whether it is an input column, and not a constant.
    pub fn is_column(&self) -> bool {
        self.column
    }

    /// Whether it is passed by name only.
    pub fn is_named(&self) -> bool {
        self.named
    }

    /// Whether it repeats.
    pub fn is_varargs(&self) -> bool {
        self.varargs
    }

    /// What it is when it is left out.
    pub fn default_value(&self) -> Option<&Value> {
        self.default.as_ref()
    }

    /// Its bounds as an interval, such as `[1, +inf)`.
    pub fn range(&self) -> Option<String> {
        let (mut lower, mut upper) = ("(-inf".to_owned(), "+inf)".to_owned());
        for (bound, limit) in &self.bounds {
            match bound {
                Bound::Ge => lower = format!("[{limit}"),
                Bound::Gt => lower = format!("({limit}"),
                Bound::Le => upper = format!("{limit}]"),
                Bound::Lt => upper = format!("{limit})"),
            }
        }
        (!self.bounds.is_empty()).then(|| format!("{lower}, {upper}"))
    }

    /// The only values allowed, or none if all are.
    pub fn choices(&self) -> &[Value] {
        &self.choices
    }

    /// A regular expression that must match at the start.
    pub fn pattern(&self) -> Option<&str> {
        self.pattern.as_ref().map(|(text, _)| text.as_str())
    }

    pub(crate) fn is_setting(&self) -> bool {
        self.setting
    }

    /// The names of the tests of what it [accepts](Self::accepting).
    pub(crate) fn accepted(&self) -> impl Iterator<Item = &'static str> {
        self.type_tests.iter().map(|(name, _)| *name)
    }

    /// How a message names it.
    pub(crate) fn title(&self) -> String {
        format!("{} `{}`", if self.setting { "setting" } else { "argument" }, self.name)
    }

    /// An input column, of a type or of any.
    pub fn column(name: &str, data_type: Option<DataType>) -> Self {
        Self { name: name.to_owned(), data_type, column: true, ..Self::default() }
    }

    /// A positional constant, of a type or of any.
    pub fn constant(name: &str, data_type: Option<DataType>, nullable: bool) -> Self {
        Self { name: name.to_owned(), data_type, nullable, ..Self::default() }
    }

    /// Makes it [`Varargs`](crate::Varargs).
    pub fn repeated(self) -> Self {
        Self { varargs: true, ..self }
    }

    /// Lets a constant that has a default come by position too, as SQL needs for a scalar or an aggregate.
    pub fn positional(self) -> Self {
        Self { named: false, ..self }
    }

    /// Checks the declaration itself, at registration.
    pub(crate) fn validate(&self) -> Result<(), String> {
        let lower = self.bounds.iter().filter(|(bound, _)| bound.is_lower()).count();
        let constrained = !self.bounds.is_empty() || !self.choices.is_empty() || self.pattern.is_some();
        let fault = match &self.pattern {
            _ if self.named && (self.varargs || self.column) => {
                "varargs and columns are positional, so they cannot be named or have a default".to_owned()
            }
            _ if lower > 1 || self.bounds.len() - lower > 1 => "it has two bounds on one side".to_owned(),
            _ if constrained && (self.column || self.data_type.is_none()) => {
                "only a constant of a declared type can have bounds, choices or a pattern".to_owned()
            }
            Some(_) if self.data_type != Some(DataType::Utf8) => "only text can have a pattern".to_owned(),
            Some((_, Err(error))) => error.to_string(),
            _ => {
                let limits = self.bounds.iter().map(|(_, limit)| limit).chain(&self.choices);
                let outcomes = limits.map(|limit| self.convert(limit));
                match outcomes
                    .chain(self.default.iter().map(|default| self.admit(default)))
                    .find_map(Result::err)
                {
                    Some(error) => error.message().to_owned(),
                    None => return Ok(()),
                }
            }
        };
        Err(format!("parameter `{}`: {fault}", self.name))
    }

    /// Converts a constant to the declared type, and checks it against the constraints.
    pub(crate) fn admit(&self, given: &Value) -> Result<Value> {
        let refuse = |rule: String| Err(Error::invalid(format!("{} {rule}", self.title())));
        if given.is_null() {
            return if self.nullable { Ok(given.clone()) } else { refuse("cannot be NULL".into()) };
        }
        let value = self.convert(given)?;
        for (bound, limit) in &self.bounds {
            let (sign, holds) = bound.rule();
            let is_nan = value.data_type().is_floating() && value.get::<f64>()?.is_nan();
            if is_nan || !holds(self.compare(&value, limit)?) {
                return refuse(format!("must be {sign} {limit}, but is {value}"));
            }
        }
        let is_chosen = |choice| self.compare(&value, choice).is_ok_and(Ordering::is_eq);
        if !self.choices.is_empty() && !self.choices.iter().any(is_chosen) {
            return refuse(format!("must be one of {}, but is {value}", list(&self.choices)));
        }
        if let Some((text, Ok(regex))) = &self.pattern
            && !regex.is_match(&value.get::<String>()?)
        {
            return refuse(format!("must match the pattern {text}, but is {value}"));
        }
        Ok(value)
    }

    /// Checks the type that a caller brought for an ANY parameter. A test sees no extension type, so a
    /// column that means something else than its storage must not pass for that.
    pub(crate) fn admit_type(&self, data_type: &DataType, extension: Option<Extension>) -> Result<()> {
        let is_as_stored = data_type.is_nested() || extension.is_none_or(Extension::is_readable_as_stored);
        let passes = |test: TypeTest| match extension {
            Some(Extension::Bool8) => test(data_type) && test(&DataType::Boolean),
            _ => is_as_stored && test(data_type),
        };
        if self.type_tests.is_empty() || self.type_tests.iter().any(|(_, test)| passes(*test)) {
            return Ok(());
        }
        let (given, tests) =
            (type_name(data_type, extension), list(self.type_tests.iter().map(|(name, _)| name)));
        Err(Error::invalid(format!("argument `{}` has the type {given}, which fails {tests}", self.name)))
    }

    fn convert(&self, value: &Value) -> Result<Value> {
        let Some(data_type) = &self.data_type else { return Ok(value.clone()) };
        convert::constant(value, data_type)
            .map_err(|error| error.reworded(|why| format!("{}: {why}", self.title())))
    }

    fn compare(&self, value: &Value, limit: &Value) -> Result<Ordering> {
        Ok(make_comparator(&value.0, &self.convert(limit)?.0, SortOptions::default())?(0, 0))
    }
}

/// How a message names a caller's type.
pub(crate) fn type_name(storage: &DataType, extension: Option<Extension>) -> String {
    extension.map_or_else(|| storage.to_string(), |extension| format!("{extension} (stored as {storage})"))
}

/// What each [`#[arg(...)]`](crate::Args) of the same name expands to.
#[expect(missing_docs, reason = "the table of `Args` has them all")]
impl Param {
    pub fn with_doc(self, doc: &str) -> Self {
        Self { doc: doc.to_owned(), ..self }
    }

    pub fn named(self) -> Self {
        Self { named: true, default: self.default.or(self.nullable.then(Value::null)), ..self }
    }

    pub fn setting(self) -> Self {
        Self { setting: true, ..self.named() }
    }

    pub fn with_default(self, default: impl Into<Value>) -> Self {
        Self { named: true, default: Some(default.into()), ..self }
    }

    pub fn with_ge(self, limit: impl Into<Value>) -> Self {
        self.bounded(Bound::Ge, limit.into())
    }

    pub fn with_gt(self, limit: impl Into<Value>) -> Self {
        self.bounded(Bound::Gt, limit.into())
    }

    pub fn with_le(self, limit: impl Into<Value>) -> Self {
        self.bounded(Bound::Le, limit.into())
    }

    pub fn with_lt(self, limit: impl Into<Value>) -> Self {
        self.bounded(Bound::Lt, limit.into())
    }

    pub fn with_choices(self, choices: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self { choices: choices.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn with_pattern(self, pattern: &str) -> Self {
        Self { pattern: Some((pattern.to_owned(), Regex::new(&format!("^(?:{pattern})")))), ..self }
    }

    pub fn accepting(mut self, name: &'static str, test: TypeTest) -> Self {
        self.type_tests.push((name, test));
        self
    }

    fn bounded(mut self, bound: Bound, limit: Value) -> Self {
        self.bounds.push((bound, limit));
        self
    }
}

/// As in a signature: `n: Int64`, `values: ANY...`, `page_size := 2048` or `key := <Utf8>`.
impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        let data_type = self.data_type.as_ref().map_or("ANY".to_owned(), DataType::to_string);
        match &self.default {
            Some(text) if text.data_type() == &DataType::Utf8 => write!(f, "{name} := '{text}'"),
            Some(default) => write!(f, "{name} := {default}"),
            None if self.named => write!(f, "{name} := <{data_type}>"),
            None => write!(f, "{name}: {data_type}{}", if self.varargs { "..." } else { "" }),
        }
    }
}
