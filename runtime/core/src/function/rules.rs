//! What a function must satisfy to be registered, where the compiler cannot check it.

use std::collections::{BTreeSet, HashSet};

use crate::{Function, Kind, Metadata, Param};

impl Function {
    /// Says what is wrong with this declaration, if anything is.
    pub(crate) fn validate(&self) -> Result<(), String> {
        let (kind, metadata) = (self.kind(), self.metadata());
        let positional: Vec<_> = self.params.iter().filter(|param| !param.is_named()).collect();
        let mut names = HashSet::new();
        let rules = [
            (self.name().is_empty(), "it has no name"),
            (self.max_workers() == Some(0), "max_workers must be at least 1"),
            (self.deadline.is_some_and(|deadline| deadline.is_zero()), "a deadline must be above zero"),
            (self.input_rows_per_call() == Some(0), "input_rows_per_call must be at least 1"),
            (
                self.input_rows_per_call().is_some() && !kind.has_independent_rows(),
                "only a row transform or a scalar can have input_rows_per_call",
            ),
            (
                self.has_error_column && (kind != Kind::RowTransform || self.has_resume()),
                "only a row transform without `resume` can have an error column",
            ),
            (self.has_endless_pieces && kind != Kind::Table, "only a table function has pieces"),
            (!self.params.iter().all(|param| names.insert(param.name())), "two parameters share a name"),
            (
                positional.iter().rev().skip(1).any(|param| param.is_varargs()),
                "varargs must be the last positional parameter",
            ),
            (
                !positional.is_sorted_by_key(|param| param.default_value().is_some()),
                "positional parameters that have a default must come last",
            ),
            (
                !kind.takes_columns() && self.params.iter().any(Param::is_column),
                "its kind cannot have a `Column` parameter",
            ),
            (
                metadata.copy_format.is_some() && !matches!(kind, Kind::Table | Kind::Buffering),
                "only a table function or a buffering function can be a COPY format",
            ),
            (
                metadata.table.is_some()
                    && (kind != Kind::Table
                        || self.params().iter().any(|param| param.default_value().is_none())),
                "only a table function that needs no argument can be a table",
            ),
            (
                !metadata.monotonicity.is_empty()
                    && (kind != Kind::Scalar || metadata.monotonicity.len() != positional.len()),
                "monotonicity is for a scalar, with one entry for each positional parameter",
            ),
            (self.settings().iter().any(|setting| setting.data_type().is_none()), "a setting needs a type"),
            (
                kind == Kind::RowTransform
                    && (positional.is_empty() || !positional.iter().all(|param| param.is_column())),
                "a row transform's positional parameters are its input: it needs a `Column`, and its constants must be named",
            ),
        ];
        if let Some(fault) = self.fault.or(rules.iter().find_map(|&(broken, rule)| broken.then_some(rule))) {
            return Err(fault.to_owned());
        }
        self.params.iter().try_for_each(Param::validate)?;
        self.validate_result()?;
        self.definition.check_state().map_err(|error| error.message().to_owned())
    }

    /// A table function takes no input, and every other kind needs one.
    pub(crate) fn expect_input(&self, has_input: bool) -> crate::Result<()> {
        let fault = match (self.kind(), has_input) {
            (Kind::Table, true) => "takes no input",
            (Kind::Table, false) | (_, true) => return Ok(()),
            (_, false) => "needs an input",
        };
        Err(crate::Error::invalid(format!("`{}` is a {} function, and {fault}", self.name(), self.kind())))
    }

    /// Overloads are opened and scheduled as one function, before the input's types tell them apart.
    pub(crate) fn validate_beside(&self, other: &Function) -> Result<(), String> {
        let shared =
            |f: &Function| (f.kind(), f.max_workers(), f.state_version, f.has_finalize(), f.has_effects());
        let accepted =
            |f: &Function| Vec::from_iter(f.params().iter().map(|it| BTreeSet::from_iter(it.accepted())));
        if shared(self) != shared(other) {
            Err("its overloads must agree on kind, max_workers, state version, finalize and effects"
                .to_owned())
        } else if !self.has_types_of(other) {
            Ok(())
        } else if accepted(self) == accepted(other) {
            Err(format!("{} is registered twice", self.signature()))
        } else if self.planned_as() != other.planned_as() {
            Err("overloads that differ only by `accepts` are one to an engine, so they must agree on which \
                 parameters are columns or optional, on settings, secrets, paging and what a planner may assume"
                .to_owned())
        } else {
            Ok(())
        }
    }

    /// Whether nothing but `accepts` can tell two overloads apart.
    #[doc(hidden)]
    pub fn has_types_of(&self, other: &Function) -> bool {
        let identity =
            |p: &Param| (p.is_named().then(|| p.name().to_owned()), p.data_type().cloned(), p.is_varargs());
        self.params().iter().map(identity).eq(other.params().iter().map(identity))
    }

    fn planned_as(&self) -> impl PartialEq {
        let Metadata { stability, handles_nulls, monotonicity, secrets, sampling, .. } = self.metadata();
        let param = |it: &Param| (it.is_column(), it.default_value().is_some());
        let params = Vec::from_iter(self.params().iter().map(param));
        let settings = Vec::from_iter(self.settings().iter().map(Param::name));
        let pushdown = (self.metadata().projection_pushdown, self.metadata().filter_pushdown, sampling);
        (params, settings, self.has_resume(), stability, handles_nulls, monotonicity, secrets, pushdown)
    }
}
