//! Matches a caller's attach options to those that a catalog declares.

use super::Catalog;
use crate::error::suggestion;
use crate::{AttachOptions, Error, Param, Result, Value};

impl Catalog {
    pub(super) fn admit(&self, given: &[(String, Value)]) -> Result<AttachOptions> {
        let refuse = |why: String| Error::invalid(format!("the catalog {:?} {why}", self.name));
        for (place, (name, _)) in given.iter().enumerate() {
            if !self.options.iter().any(|option| option.name().eq_ignore_ascii_case(name)) {
                let hint = suggestion(name, self.options.iter().map(Param::name));
                return Err(refuse(format!("has no option '{name}'{hint}")));
            }
            if given[..place].iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) {
                return Err(refuse(format!("is given its option '{name}' twice")));
            }
        }
        let admit = |option: &Param| {
            let name = option.name();
            let value = given.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, value)| value);
            let value = value.or(option.default_value());
            let value = value.ok_or_else(|| refuse(format!("is missing its required option '{name}'")))?;
            let admitted = option
                .admit(value)
                .map_err(|it| refuse(format!("refuses the option '{name}': {}", it.message())));
            Ok((name.to_owned(), admitted?))
        };
        self.options.iter().map(admit).collect::<Result<_>>().map(AttachOptions)
    }
}
