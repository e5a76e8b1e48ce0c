//! Groups of a server's aggregate.
//!
//! A server takes no state from a client, since a state can be a pickle. So here a state is the group's rows, which
//! DataFusion counts and spills as any other, and which go to the server when the values are wanted.

use std::sync::Arc;

use anabranch_core::{Call, Input};
use anabranch_values::assemble;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeListArray, RecordBatch, StructArray, UInt64Array,
    new_empty_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{concat_batches, filter, interleave};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, UInt64Type};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::accumulator::{Groups, select};
use super::site::Site;
use crate::scope::wait;

const GROUP: &str = "group";
const MESSAGE_BYTES: usize = 2 << 20;

pub(super) fn state_type(arguments: &[FieldRef]) -> DataType {
    DataType::LargeList(row_field(arguments))
}

fn row_field(arguments: &[FieldRef]) -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(row_fields(arguments)), true))
}

fn row_fields(arguments: &[FieldRef]) -> Fields {
    let field = |(at, given): (usize, &FieldRef)| Field::new(at.to_string(), given.data_type().clone(), true);
    arguments.iter().enumerate().map(field).collect()
}

/// DataFusion may hand over all the rows of a partition as one state, which is more than a message may have.
fn cut_for_sending(batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
    let bytes =
        batch.columns().iter().map(|it| it.to_data().get_slice_memory_size()).sum::<Result<usize, _>>()?;
    let (rows, messages) = (batch.num_rows(), bytes.div_ceil(MESSAGE_BYTES).max(1));
    let each = rows.div_ceil(messages).max(1);
    Ok((0..rows).step_by(each).map(|first| batch.slice(first, each.min(rows - first))).collect())
}

pub(super) struct Remote {
    site: Site,
    /// The rows of all arguments as a struct, and the group of each.
    held: Vec<(ArrayRef, Arc<[usize]>)>,
    bytes: usize,
}

impl Remote {
    pub(super) fn new(site: Site) -> Self {
        Self { site, held: Vec::new(), bytes: 0 }
    }

    fn hold(&mut self, rows: ArrayRef, groups: Arc<[usize]>) -> Result<()> {
        if !groups.is_empty() {
            self.bytes += rows.to_data().get_slice_memory_size()? + size_of_val(&*groups);
            self.held.push((rows, groups));
        }
        Ok(())
    }

    fn rows(&self, values: &[ArrayRef], count: usize) -> Result<ArrayRef> {
        Ok(Arc::new(StructArray::try_new_with_length(
            row_fields(&self.site.fields),
            values.to_vec(),
            None,
            count,
        )?))
    }

    fn lists(&self, lengths: impl IntoIterator<Item = usize>, rows: ArrayRef) -> Result<Vec<ArrayRef>> {
        let offsets = OffsetBuffer::from_lengths(lengths);
        Ok(vec![Arc::new(LargeListArray::try_new(row_field(&self.site.fields), offsets, rows, None)?)])
    }

    /// Runs the aggregate on the server. Its last column is the result.
    fn run(&self, call: Call, schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<RecordBatch> {
        let Site { planner, result, .. } = &self.site;
        let messages = batches.iter().map(cut_for_sending).collect::<Result<Vec<_>>>()?.concat();
        let output = wait(async {
            let mailbox = Input::from_batches(stream::iter(messages).map(Ok)).boxed();
            let output = planner.callee.caller().start(call, Some(schema), mailbox).await?;
            let batches: Vec<_> = output.replies.map_ok(|reply| reply.batch).try_collect().await?;
            Ok(concat_batches(&output.schema, &batches)?)
        })?;
        planner.expect(result, &output.schema().project(&[output.num_columns().saturating_sub(1)])?)?;
        Ok(output)
    }
}

impl Groups for Remote {
    fn update(&mut self, values: &[ArrayRef], groups: Arc<[usize]>, _: usize) -> Result<()> {
        self.hold(self.rows(values, groups.len())?, groups)
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], _: usize) -> Result<()> {
        let lists = states[0].as_list::<i64>();
        let lengths = lists.offsets().lengths().zip(groups);
        let groups: Arc<[_]> =
            lengths.flat_map(|(length, &group)| std::iter::repeat_n(group, length)).collect();
        self.hold(lists.values().slice(lists.offsets()[0] as usize, groups.len()), groups)
    }

    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let mut places = vec![Vec::new(); count];
        for (part, (_, groups)) in self.held.iter().enumerate() {
            for (row, &group) in groups.iter().enumerate().filter(|(_, group)| **group < count) {
                places[group].push((part, row));
            }
        }
        let rows = match &Vec::from_iter(self.held.iter().map(|(rows, _)| rows.as_ref()))[..] {
            [] => new_empty_array(row_field(&self.site.fields).data_type()),
            parts => interleave(parts, &places.concat())?,
        };
        self.lists(places.iter().map(Vec::len), rows)
    }

    fn values(&mut self, count: usize) -> Result<ArrayRef> {
        let Site { call, input, .. } = &self.site;
        let key = Arc::new(Field::new(GROUP, DataType::UInt64, false));
        let schema =
            Arc::new(Schema::new(Fields::from_iter([&key].into_iter().chain(input.fields()).cloned())));
        let mut batches = Vec::new();
        for (rows, groups) in &self.held {
            let is_wanted = Vec::from_iter(groups.iter().map(|&group| group < count));
            let (values, groups) = select(rows.as_struct().columns(), groups, &is_wanted.into())?;
            let keys = Arc::new(UInt64Array::from_iter_values(groups.iter().map(|&group| group as u64))) as _;
            let columns = [&[keys], self.site.input(&values, groups.len())?.columns()].concat();
            batches.push(assemble(&schema, columns, groups.len())?);
        }
        let found = self.run(call.clone().group_by([GROUP]), schema, batches)?;
        // A group whose rows a FILTER left out has the value of no rows.
        let mut places = vec![(1, 0); count];
        for (row, &group) in found.column(0).as_primitive::<UInt64Type>().values().iter().enumerate() {
            places[group as usize] = (0, row);
        }
        let mut results = vec![found.column(1).clone()];
        if found.num_rows() < count {
            results.push(self.run(call.clone(), input.clone(), Vec::new())?.column(0).clone());
        }
        Ok(interleave(&Vec::from_iter(results.iter().map(Arc::as_ref)), &places)?)
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.bytes = 0;
        for (rows, groups) in std::mem::take(&mut self.held) {
            let stays = BooleanArray::from(Vec::from_iter(groups.iter().map(|&group| group >= count)));
            self.hold(
                filter(&rows, &stays)?,
                groups.iter().filter_map(|group| group.checked_sub(count)).collect(),
            )?;
        }
        Ok(())
    }

    fn rows_as_states(&self, values: &[ArrayRef], wanted: &BooleanArray) -> Result<Vec<ArrayRef>> {
        let lengths = wanted.iter().map(|wanted| usize::from(wanted == Some(true)));
        self.lists(lengths, filter(&self.rows(values, wanted.len())?, wanted)?)
    }

    fn memory_bytes(&self) -> usize {
        self.bytes
    }
}
