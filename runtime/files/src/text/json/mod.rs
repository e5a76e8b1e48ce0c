//! JSON objects, one after the other or in an array. Numbers stay text until their column has a type, so none
//! is rounded on the way. `arrow-json` could not keep a value of mixed structure as it was written.

mod builder;
mod rows;
mod shape;

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};

use self::builder::Members;
use self::rows::Rows;
use self::shape::{Context, Keys};
use super::evidence::Conventions;
use super::file::TextFile;
use super::{SecondPass, SetAside, Survey};
use crate::options::InputOptions;
use crate::{BATCH_ROWS, Sink, batch_bytes};

/// What the objects of all the files show.
pub(super) struct Objects<'a>(Keys, Context<'a>);

impl<'a> Objects<'a> {
    pub(super) fn new(options: &'a InputOptions) -> Self {
        Self(Keys::default(), Context { options, paths: Vec::new(), suffix: String::new() })
    }
}

impl Survey for Objects<'_> {
    fn see(&mut self, file: &TextFile, suffix: &str, notes: &mut Vec<String>) -> Result<()> {
        self.1.suffix = suffix.to_owned();
        let mut rows = Rows::new(file.pass()?, self.1.options)?;
        while rows.next(&mut |_, _, _| Ok(()), |object, line| self.0.see(object, "", 0, line, &mut self.1))? {
        }
        notes.extend(rows.first_bare_word.map(|line| {
            format!("line {line} has NaN or Infinity, a float among numbers and else text; --null NaN makes it missing")
        }));
        Ok(())
    }

    fn names(&self) -> Vec<String> {
        self.1.paths.clone()
    }

    fn finish(self: Box<Self>, notes: &mut Vec<String>) -> Result<(Fields, SecondPass)> {
        let (keys, options) = (self.0, self.1.options.clone());
        ensure!(keys.objects == 0 || !keys.shapes.is_empty(), "its rows have no keys, so it has no columns");
        let conventions = Conventions::new(keys.evidence().into_iter(), Vec::new(), &options);
        let mut members = Members::new(keys, &conventions, notes)?;
        Ok((
            members.fields.clone(),
            Box::new(move |file, set_aside, sink| read(file, &options, &mut members, set_aside, sink)),
        ))
    }
}

fn read(
    file: &TextFile,
    options: &InputOptions,
    members: &mut Members,
    set_aside: SetAside<'_>,
    sink: Sink<'_>,
) -> Result<()> {
    let (mut rows, schema) =
        (Rows::new(file.pass()?, options)?, Arc::new(Schema::new(members.fields.clone())));
    loop {
        let (mut count, mut bytes) = (0, 0);
        while count < BATCH_ROWS
            && bytes < batch_bytes(members.width)
            && rows.next(set_aside, |object, line| members.push(count, object, line, options, &mut bytes))?
        {
            (count, bytes) = (count + 1, bytes + 8 * members.width);
        }
        if count == 0 {
            return Ok(());
        }
        sink(RecordBatch::try_new(schema.clone(), members.finish(count)?)?)?;
    }
}
