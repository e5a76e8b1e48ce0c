//! The arguments of a dynamic function.

use crate::args::Supplied;
use crate::args::field::Item;
use crate::{Args, Param, Result, Value};

/// The constants and settings of a call to a [`Dynamic`](crate::Dynamic) function, converted and checked.
#[derive(Debug)]
pub struct Arguments<B = ()> {
    constants: Vec<(String, Vec<Value>)>,
    /// What `bind` leaves for the later calls.
    pub bound: B,
}

impl<B> Arguments<B> {
    /// Each parameter's name and constants: one, any number if it repeats, and none if it is a column.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[Value])> {
        self.constants.iter().map(|(name, values)| (name.as_str(), values.as_slice()))
    }
}

impl<B: Default + Send + Sync + 'static> Args for Arguments<B> {
    fn params() -> Vec<Param> {
        Vec::new()
    }

    fn read(supplied: &[Supplied]) -> Result<Self> {
        let constant = |item: &Item| match item {
            Item::Constant(value) => Some(value.clone()),
            Item::Column(_) => None,
        };
        let named = |each: &Supplied| (each.name.clone(), each.items.iter().filter_map(constant).collect());
        Ok(Self { constants: supplied.iter().map(named).collect(), bound: B::default() })
    }
}
