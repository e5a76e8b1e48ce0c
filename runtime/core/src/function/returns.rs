//! The type of the one value that a scalar or an aggregate returns: declared, or decided by `bind`.

use anabranch_values::Extension;
use arrow::datatypes::{DataType, Field, Schema};

use crate::args::convert::{EXTENSION_METADATA, EXTENSION_NAME};
use crate::{Bind, ColumnType, Error, Function, Kind, Result};

/// An extension type's name and metadata.
#[derive(Clone)]
pub(crate) struct ExtensionType(String, String);

impl ExtensionType {
    fn mark(&self, mut field: Field) -> Field {
        let keys = [(EXTENSION_NAME, &self.0), (EXTENSION_METADATA, &self.1)];
        field.metadata_mut().extend(keys.map(|(key, value)| (key.to_owned(), value.clone())));
        field
    }

    /// Marks the result, which is the last column of `bound`.
    pub(crate) fn mark_result(&self, kind: Kind, bound: Schema) -> Result<Schema> {
        let mut fields = bound.fields().to_vec();
        let result = fields.last_mut().filter(|_| has_result(kind));
        let result = result.ok_or_else(|| Error::invalid_output(NO_RESULT))?;
        *result = self.mark(Field::clone(result)).into();
        check_storage(result).map_err(Error::invalid_output)?;
        Ok(Schema::new_with_metadata(fields, bound.metadata))
    }
}

const NO_RESULT: &str =
    "only a scalar or an aggregate has one result to give an extension type; put it in the field's metadata";

impl Function {
    /// Gives a scalar's or an aggregate's result an Arrow extension type, such as `arrow.json` for a `String` or
    /// `arrow.uuid` for a `[u8; 16]`. Most have empty `metadata`.
    pub fn with_extension_type(mut self, name: impl Into<String>, metadata: impl Into<String>) -> Self {
        self.extension_type = Some(ExtensionType(name.into(), metadata.into()));
        self
    }

    /// A scalar's or an aggregate's column, with any extension type, unless its type depends on the call.
    pub fn return_field(&self) -> Option<Field> {
        let plain = Field::new("result", self.return_type.clone()?, true);
        Some(self.extension_type.iter().fold(plain, |field, extension| extension.mark(field)))
    }

    pub(super) fn validate_result(&self) -> Result<(), String> {
        match self.extension_type {
            Some(_) if !has_result(self.kind()) => Err(NO_RESULT.to_owned()),
            _ => self.return_field().iter().try_for_each(check_storage),
        }
    }
}

impl<A> Bind<A> {
    /// As [`Function::with_extension_type`], for a function that returns [`Any`](crate::Any).
    pub fn set_extension_type(&mut self, name: impl Into<String>, metadata: impl Into<String>) {
        self.environment.notes.lock().extension_type = Some(ExtensionType(name.into(), metadata.into()));
    }
}

fn has_result(kind: Kind) -> bool {
    matches!(kind, Kind::Scalar | Kind::Aggregate)
}

pub(super) fn check_storage(field: &Field) -> Result<(), String> {
    let is_misplaced = |it| matches!(it, Extension::Unknown(name) if name != "arrow.opaque");
    match Extension::find(field, is_misplaced) {
        Some(name) => Err(format!("{name} is on the wrong type in a result of {}", field.data_type())),
        None => Ok(()),
    }
}

pub(crate) fn declare<T: ColumnType>(mut function: Function, has_bind: bool) -> Function {
    function.return_type = T::data_type();
    if function.return_type.is_none() && !has_bind {
        function.fault = Some("a function that returns `Any` needs a `bind`");
    }
    function
}

/// `bound` is what `bind` returned, if there is one.
pub(crate) fn field<T: ColumnType>(bound: Option<DataType>) -> Result<Field> {
    match (T::data_type(), bound) {
        (Some(declared), Some(bound)) if declared != bound => Err(Error::invalid_output(format!(
            "it declares that it returns {declared}, but binds to {bound}"
        ))),
        (declared, bound) => Ok(Field::new("result", bound.or(declared).unwrap_or(DataType::Null), true)),
    }
}
