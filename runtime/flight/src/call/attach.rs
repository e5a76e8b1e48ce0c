//! The catalog that a call is made through.

use anabranch_core::{Attach, Result};
use anabranch_proto::v1;

use super::value;

/// `home` is what an empty name stands for.
pub(crate) fn from_wire(wire: v1::Attach, home: &str, max_bytes: usize) -> Result<Attach> {
    let v1::Attach { catalog, options, arrow_options } = wire;
    let mut attach = Attach::new(if catalog.is_empty() { home } else { &catalog });
    attach.options = value::from_row("arrow_options", &arrow_options, max_bytes)?;
    attach.options.extend(value::from_untyped("option", &options, value::MAX_CELLS)?);
    Ok(attach)
}

pub(crate) fn to_wire(attach: &Attach) -> Result<v1::Attach> {
    let arrow_options = value::to_row(attach.options.iter().map(|(name, value)| (name.as_str(), value)))?;
    Ok(v1::Attach { catalog: attach.catalog.clone(), arrow_options, ..v1::Attach::default() })
}
