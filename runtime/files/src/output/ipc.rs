//! Writing Arrow. The crate's writers count their own offsets, so their buffers can be emptied as they fill.

use std::fmt;
use std::mem::take;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::{DictionaryHandling, FileWriter, IpcWriteOptions, StreamWriter};

use super::Encoder;
use super::dictionaries::Dictionaries;
use crate::Result;

/// The IPC file format.
pub struct ArrowFile(FileWriter<Vec<u8>>, Dictionaries);

/// The IPC stream format.
pub struct ArrowStream(StreamWriter<Vec<u8>>);

impl ArrowFile {
    /// A file of these columns.
    pub fn new(schema: &Schema) -> Result<Self> {
        let options = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
        Ok(Self(FileWriter::try_new_with_options(Vec::new(), schema, options)?, Dictionaries::default()))
    }
}

impl ArrowStream {
    /// A stream of these columns.
    pub fn new(schema: &Schema) -> Result<Self> {
        Ok(Self(StreamWriter::try_new(Vec::new(), schema)?))
    }
}

impl Encoder for ArrowFile {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.0.write(&self.1.extend(batch)?)?;
        Ok(take(self.0.get_mut()))
    }

    fn end(&mut self) -> Result<Vec<u8>> {
        self.0.finish()?;
        Ok(take(self.0.get_mut()))
    }
}

impl Encoder for ArrowStream {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.0.write(batch)?;
        Ok(take(self.0.get_mut()))
    }

    fn end(&mut self) -> Result<Vec<u8>> {
        self.0.finish()?;
        Ok(take(self.0.get_mut()))
    }
}

impl fmt::Debug for ArrowFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ArrowFile")
    }
}

impl fmt::Debug for ArrowStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ArrowStream")
    }
}
