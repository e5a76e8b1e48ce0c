//! The functions that a runtime serves, by name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::error::suggestion;
use crate::scheduler::{Deadline, Placement, Seats, Workers};
use crate::{Error, ErrorKind, Function, Param, Result};

/// A name with its overloads, which are scheduled as one function.
pub(crate) struct Entry {
    pub(crate) overloads: Vec<Function>,
    pub(crate) workers: Arc<Workers>,
    // One for each phase, since a quick `process` says nothing about `finalize`.
    pub(crate) binding: Arc<Placement>,
    pub(crate) processing: Arc<Placement>,
    /// Plan and finalize.
    pub(crate) whole_execution: Arc<Placement>,
}

impl Entry {
    fn new(overloads: Vec<Function>, seats: &Arc<Seats>, deadline: Duration) -> Self {
        let blocking = overloads.iter().any(|function| function.is_blocking);
        let own_deadline = overloads.iter().filter_map(|function| function.deadline).min();
        let deadline =
            Deadline::new(deadline, "call_deadline").lowered_to(own_deadline, "the function's deadline");
        Self {
            workers: Workers::new(overloads[0].name(), overloads[0].max_workers(), deadline),
            binding: Placement::new(seats, blocking),
            processing: Placement::new(seats, blocking),
            whole_execution: Placement::new(seats, blocking),
            overloads,
        }
    }

    /// Stands for all the overloads in what they must agree on.
    pub(crate) fn function(&self) -> &Function {
        &self.overloads[0]
    }
}

pub(crate) struct Registry(BTreeMap<String, Arc<Entry>>);

impl Registry {
    pub(crate) fn new(functions: Vec<Function>, seats: &Arc<Seats>, deadline: Duration) -> Result<Self> {
        let mut by_name = BTreeMap::<String, Vec<Function>>::new();
        for function in functions {
            let overloads = by_name.entry(function.name().to_owned()).or_default();
            let valid = function
                .validate()
                .and_then(|()| overloads.iter().try_for_each(|other| function.validate_beside(other)));
            valid.map_err(|fault| refusal(&function, fault))?;
            overloads.push(function);
        }
        check_copy_formats(by_name.values().flatten())?;
        Ok(Self(
            by_name
                .into_iter()
                .map(|(name, overloads)| (name, Arc::new(Entry::new(overloads, seats, deadline))))
                .collect(),
        ))
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Arc<Entry>> {
        self.0.get(name).ok_or_else(|| {
            let hint = suggestion(name, self.0.keys().map(String::as_str));
            Error::new(
                ErrorKind::NotFound,
                "unknown_function",
                format!("there is no function `{name}`{hint}"),
            )
        })
    }

    /// A setting that no function reads is probably mistyped.
    pub(crate) fn check_setting(&self, name: &str) -> Result<()> {
        let known = || {
            self.entries().flat_map(|entry| &entry.overloads).flat_map(Function::settings).map(Param::name)
        };
        if known().any(|setting| setting == name) {
            return Ok(());
        }
        Err(Error::invalid(format!("no function has a setting `{name}`{}", suggestion(name, known()))))
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.0.values()
    }
}

/// A COPY statement names only its format, so that must name one function.
fn check_copy_formats<'a>(functions: impl Iterator<Item = &'a Function>) -> Result<()> {
    let mut owners = BTreeMap::new();
    for function in functions {
        let Some(format) = &function.metadata().copy_format else { continue };
        if let Some(owner) = owners.insert(format, function.name()).filter(|&owner| owner != function.name())
        {
            return Err(refusal(function, format!("`{owner}` is already the COPY format `{format}`")));
        }
    }
    Ok(())
}

fn refusal(function: &Function, fault: String) -> Error {
    let message = format!("function `{}` cannot be registered: {fault}", function.name());
    Error::new(ErrorKind::InvalidArgument, "invalid_function", message)
}
