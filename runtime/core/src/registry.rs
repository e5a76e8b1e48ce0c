//! The functions that a runtime serves, by name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::error::suggestion;
use crate::resource::Life;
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

    pub(crate) fn resources(&self) -> impl Iterator<Item = &Arc<Life>> {
        self.overloads.iter().flat_map(|function| &function.resources)
    }
}

/// Says whether a principal may call a function.
pub(crate) type Permit = Box<dyn Fn(&str, &Function) -> bool + Send + Sync>;

pub(crate) struct Registry {
    entries: BTreeMap<String, Arc<Entry>>,
    permits: Vec<Permit>,
}

impl Registry {
    pub(crate) fn new(
        functions: Vec<Function>,
        permits: Vec<Permit>,
        seats: &Arc<Seats>,
        deadline: Duration,
    ) -> Result<Self> {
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
        let entry = |(name, overloads)| (name, Arc::new(Entry::new(overloads, seats, deadline)));
        Ok(Self { entries: by_name.into_iter().map(entry).collect(), permits })
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Arc<Entry>> {
        self.entries.get(name).ok_or_else(|| unknown(name, self.entries()))
    }

    /// The same for a caller, whose errors name no function that it may not call.
    pub(crate) fn get_for(&self, principal: &str, name: &str) -> Result<&Arc<Entry>> {
        let entry = self.entries.get(name).ok_or_else(|| unknown(name, self.entries_for(principal)))?;
        if !self.permits(principal, entry) {
            let message = format!("the principal {principal:?} may not call `{name}`");
            return Err(Error::new(ErrorKind::PermissionDenied, "permission_denied", message));
        }
        Ok(entry)
    }

    /// A setting that no function reads is probably mistyped.
    pub(crate) fn check_setting(&self, principal: &str, name: &str) -> Result<()> {
        let functions = || self.entries_for(principal).flat_map(|entry| &entry.overloads);
        let known = || functions().flat_map(Function::settings).map(Param::name);
        if known().any(|setting| setting == name) {
            return Ok(());
        }
        Err(Error::invalid(format!("no function has a setting `{name}`{}", suggestion(name, known()))))
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values()
    }

    pub(crate) fn entries_for<'a>(&'a self, principal: &str) -> impl Iterator<Item = &'a Arc<Entry>> {
        self.entries().filter(move |entry| self.permits(principal, entry))
    }

    /// The input's types choose the overload, so a caller needs leave for all of them.
    fn permits(&self, principal: &str, entry: &Entry) -> bool {
        self.permits.iter().all(|permit| entry.overloads.iter().all(|function| permit(principal, function)))
    }
}

fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a Arc<Entry>>) -> Error {
    let hint = suggestion(name, known.map(|entry| entry.function().name()));
    Error::new(ErrorKind::NotFound, "unknown_function", format!("there is no function `{name}`{hint}"))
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
