//! Errors on their way between the runtime and DataFusion. Each keeps its type.

use std::sync::Arc;

use anabranch_core::Error;
use datafusion::error::DataFusionError;
use parking_lot::Mutex;

pub(crate) fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Holds the error of a call's input while the runtime, which knows only its own errors, fails the call.
#[derive(Clone, Default)]
pub(crate) struct InputError(Arc<Mutex<Option<DataFusionError>>>);

impl InputError {
    pub(crate) fn hold(&self, error: DataFusionError) -> Error {
        let stand_in = Error::failed(format!("its input failed: {error}"));
        self.0.lock().get_or_insert(error);
        stand_in
    }

    pub(crate) fn or(&self, error: Error) -> DataFusionError {
        self.0.lock().take().unwrap_or_else(|| external(error))
    }
}
