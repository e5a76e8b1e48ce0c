//! `sessionize`: groups each key's events into sessions.
//!
//! An event is a session of one. Sessions of the same key merge when they are no further apart than the gap,
//! and that holds in any order, so batches and substreams can each be merged first.

use std::cmp::Ordering;
use std::sync::Arc;

use anabranch_core::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use anabranch_core::arrow::compute::{
    SortColumn, SortOptions, cast, concat_batches, filter_record_batch, is_not_null, take,
};
use anabranch_core::arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema};
use anabranch_core::arrow::row::{RowConverter, Rows, SortField};
use anabranch_core::{Args, Batches, Bind, Buffering, Context, Error, Function, Result, Spool, States};
use anabranch_values::{Extension, per_second, prefix};
use futures::stream::{self, Fuse};
use futures::{StreamExt, TryStreamExt};

use crate::extension::to_native;
use crate::values::{check_comparable, plain, sortable};

/// In nanoseconds.
const SECOND: i128 = 1_000_000_000;
/// About how many bytes it takes to merge one event.
const EVENT_WEIGHT: usize = 64;
/// The most bytes of sessions that are merged before the sort.
const MOST_COMBINED: usize = 32 << 20;
const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

/// `sessionize(TABLE, key :=, time :=, gap_seconds :=)`: a row for each session, sorted by key and start.
pub fn sessionize() -> Function {
    Function::buffering("sessionize", Sessionize)
        .with_description(
            "Groups each key's events into sessions. A pause longer than the gap starts a new one.",
        )
        .with_example(
            "SELECT * FROM sessionize((FROM clicks), key := 'user', \"time\" := 'clicked', gap_seconds := 1800)",
            "Visits, with half an hour between them.",
        )
}

#[derive(Args)]
struct SessionizeArgs {
    /// The column that says whose event it is. NULL is a key too.
    #[arg(named)]
    key: String,
    /// The column that says when: timestamps, dates, or numbers of seconds. Events without a time are left out.
    #[arg(named)]
    time: String,
    /// The longest pause within a session.
    #[arg(named, ge = 0, le = 1e15)]
    gap_seconds: f64,
    #[arg(skip)]
    columns: [usize; 2],
}

struct Sessionize;

impl Buffering for Sessionize {
    type Args = SessionizeArgs;
    type State = ();

    async fn bind(&self, bind: &mut Bind<SessionizeArgs>) -> Result<Schema> {
        let columns = [bind.input_column(&bind.args().key)?, bind.input_column(&bind.args().time)?];
        bind.args_mut().columns = columns;
        let input = bind.input_schema();
        check_comparable(input.field(columns[0]))?;
        let no_events = sessions_of_one(&RecordBatch::new_empty(input.clone()), columns)?;
        // This refuses the types that cannot be keys or times.
        Ok(Schema::clone(merge(&no_events, 0.0)?.schema_ref()))
    }

    async fn process(
        &self,
        cx: &Context<SessionizeArgs>,
        (): &mut (),
        spool: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        let most_rows = cx.batch_bytes() / EVENT_WEIGHT;
        for start in (0..input.num_rows()).step_by(most_rows) {
            let events = input.slice(start, most_rows.min(input.num_rows() - start));
            spool.append(merge(&sessions_of_one(&events, cx.args().columns)?, cx.args().gap_seconds)?);
        }
        Ok(())
    }

    async fn finalize(&self, cx: &Context<SessionizeArgs>, states: States<()>) -> Result<Batches> {
        let (key, gap_seconds) = (cx.output_schema().field(0).clone(), cx.args().gap_seconds);
        let has_spellings = has_spellings(&key);
        let by = move |sessions: &RecordBatch| {
            let columns = [sortable(&key, sessions.column(0))?, sessions.column(1).clone()];
            let columns = columns.into_iter().take(if has_spellings { 1 } else { 2 });
            Ok(columns.map(|values| SortColumn { values, options: Some(NULLS_LAST) }).collect())
        };
        // A key's spelling is chosen from all its rows. Otherwise even one key may be larger than memory.
        if has_spellings {
            return Ok(Batches::new(
                cx.group(states.spool(), by).map(move |keys| merge(&keys?, gap_seconds)),
            ));
        }
        let sorted = cx.sort(combined(cx.clone(), states.spool()), by);
        // The last session of a batch waits for the next, which may prolong it.
        let open = RecordBatch::new_empty(cx.output_schema().clone());
        Ok(Batches::new(stream::try_unfold(Some((sorted, open)), move |merging| async move {
            let Some((mut sorted, open)) = merging else { return Ok(None) };
            let Some(next) = sorted.try_next().await? else { return Ok(Some((open, None))) };
            let sessions = merge(&concat_batches(open.schema_ref(), [&open, &next])?, gap_seconds)?;
            let closed = sessions.num_rows().saturating_sub(1);
            let open = sessions.slice(closed, sessions.num_rows() - closed);
            Ok(Some((sessions.slice(0, closed), Some((sorted, open)))))
        })))
    }
}

/// Merges stretches of the spool for as long as that halves them, as it does when keys come again and again.
fn combined(cx: Context<SessionizeArgs>, spool: Batches) -> Batches {
    let (most_bytes, nothing) =
        (cx.batch_bytes().min(MOST_COMBINED), RecordBatch::new_empty(cx.output_schema().clone()));
    let start = (spool.fuse(), Some(nothing.clone()));
    let step = move |(mut spool, kept): (Fuse<Batches>, Option<RecordBatch>)| {
        let (cx, nothing) = (cx.clone(), nothing.clone());
        async move {
            let Some(kept) = kept else {
                return Ok(spool.try_next().await?.map(|part| (part, (spool, None))));
            };
            let (mut bytes, mut parts) = (weight(&kept)?, vec![kept]);
            while bytes < most_bytes
                && let Some(part) = spool.try_next().await?
            {
                bytes += weight(&part)?;
                parts.push(part);
            }
            let _memory = cx.reserve(4 * bytes)?;
            let sessions = merge(&concat_batches(cx.output_schema(), &parts)?, cx.args().gap_seconds)?;
            let goes_on = !spool.is_done() && 2 * weight(&sessions)? <= bytes;
            Ok(Some(if goes_on { (nothing, (spool, Some(sessions))) } else { (sessions, (spool, None)) }))
        }
    };
    Batches::new(stream::try_unfold(start, step))
}

fn weight(sessions: &RecordBatch) -> Result<usize> {
    Ok(sessions
        .columns()
        .iter()
        .map(|column| column.to_data().get_slice_memory_size())
        .sum::<Result<_, _>>()?)
}

/// Whether keys that are equal can have been sent in different ways.
fn has_spellings(key: &Field) -> bool {
    key.data_type().is_nested()
        || matches!(key.data_type(), DataType::Interval(_))
        || Extension::of(key) == Some(Extension::Bool8)
}

fn sessions_of_one(events: &RecordBatch, [key, time]: [usize; 2]) -> Result<RecordBatch> {
    let column = |index| plain(events.schema_ref().field(index), events.column(index));
    let ((key, keys), (time, times)) = (column(key)?, column(time)?);
    let (time, times) = to_native(&time, &times)?;
    if let Some(extension) = Extension::of(&time) {
        return Err(not_times(extension));
    }
    let like = |name, field: &Field| field.clone().with_name(name).with_nullable(true);
    let fields = vec![
        like("key", &key),
        like("start", &time),
        like("end", &time),
        Field::new("events", DataType::Int64, true),
    ];
    let columns =
        vec![keys, times.clone(), times.clone(), Arc::new(Int64Array::from_value(1, events.num_rows()))];
    Ok(filter_record_batch(
        &RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?,
        &is_not_null(&times)?,
    )?)
}

fn merge(sessions: &RecordBatch, gap_seconds: f64) -> Result<RecordBatch> {
    let (starts, ends) = (sessions.column(1), sessions.column(2));
    if starts.data_type().is_floating() {
        return merge_by(sessions, &floats(starts)?, &floats(ends)?, |end, start| start - end > gap_seconds);
    }
    let ((starts, tick_nanos), (ends, _)) = (ticks(starts)?, ticks(ends)?);
    // Whole nanoseconds first, or a gap of 0.3 s would be a hair short of 300 ms.
    let gap = (gap_seconds as i128 * SECOND + (gap_seconds.fract() * 1e9).round() as i128) / tick_nanos;
    merge_by(sessions, &starts, &ends, |end, start| start.saturating_sub(end) > gap)
}

fn merge_by<T: Copy + PartialOrd>(
    sessions: &RecordBatch,
    starts: &[T],
    ends: &[T],
    is_pause: impl Fn(T, T) -> bool,
) -> Result<RecordBatch> {
    let keys = key_rows(&sortable(sessions.schema_ref().field(0), sessions.column(0))?)?;
    let events = sessions.column(3).as_primitive::<Int64Type>().values();
    let order = by_key_and_start(&keys, starts);

    // For each session, the rows that hold its start and its end, and its events.
    let mut merged: Vec<(usize, usize, i64)> = Vec::new();
    for &row in &order {
        match merged.last_mut() {
            Some((first, last, count))
                if keys.row(*first) == keys.row(row) && !is_pause(ends[*last], starts[row]) =>
            {
                *last = if ends[row] > ends[*last] { row } else { *last };
                *count += events[row];
            }
            _ => merged.push((row, row, events[row])),
        }
    }
    let firsts = UInt32Array::from_iter_values(merged.iter().map(|session| session.0 as u32));
    let lasts = UInt32Array::from_iter_values(merged.iter().map(|session| session.1 as u32));
    let spellings = spellings(sessions.schema_ref().field(0), sessions.column(0), &keys, &order)?;
    let spellings = UInt32Array::from_iter_values(merged.iter().map(|session| spellings[session.0]));
    let counts = Int64Array::from_iter_values(merged.iter().map(|session| session.2));
    let pick = |column, rows| take(sessions.column(column), rows, None);
    Ok(RecordBatch::try_new(
        sessions.schema(),
        vec![pick(0, &spellings)?, pick(1, &firsts)?, pick(2, &lasts)?, Arc::new(counts)],
    )?)
}

/// The rows in order. Each is sorted with the head of its key, which for most keys is all, so few are looked up.
fn by_key_and_start<T: Copy + PartialOrd>(keys: &Rows, starts: &[T]) -> Vec<usize> {
    let are_short = keys.lengths().all(|length| length <= size_of::<u128>());
    let mut rows = Vec::from_iter(
        keys.iter().zip(starts).zip(0..).map(|((key, &start), row)| (prefix(key.data()), start, row)),
    );
    rows.sort_unstable_by(|a, b| {
        (a.0.cmp(&b.0))
            .then_with(|| if are_short { Ordering::Equal } else { keys.row(a.2).cmp(&keys.row(b.2)) })
            .then_with(|| a.1.partial_cmp(&b.1).unwrap_or(Ordering::Equal))
    });
    rows.iter().map(|(.., row)| *row).collect()
}

fn key_rows(keys: &ArrayRef) -> Result<Rows> {
    let key = SortField::new_with_options(keys.data_type().clone(), NULLS_LAST);
    Ok(RowConverter::new(vec![key]).map_err(Error::invalid)?.convert_columns(std::slice::from_ref(keys))?)
}

/// For each row, the row whose key stands for all that equal it, as 24 hours may for 1 day.
///
/// It is the least as it was sent, so the choice does not depend on the order of the events.
fn spellings(field: &Field, sent: &ArrayRef, keys: &Rows, order: &[usize]) -> Result<Vec<u32>> {
    let mut spellings: Vec<_> = (0..order.len() as u32).collect();
    if !has_spellings(field) {
        return Ok(spellings);
    }
    let sent = key_rows(sent)?;
    for equal in order.chunk_by(|&a, &b| keys.row(a) == keys.row(b)) {
        let least = equal.iter().min_by_key(|&&row| sent.row(row)).unwrap_or(&equal[0]);
        equal.iter().for_each(|&row| spellings[row] = *least as u32);
    }
    Ok(spellings)
}

fn floats(times: &ArrayRef) -> Result<Vec<f64>> {
    let times = cast(times, &DataType::Float64)?.as_primitive::<Float64Type>().values().to_vec();
    if times.iter().all(|time| time.is_finite()) {
        Ok(times)
    } else {
        Err(Error::invalid("a time is NaN or infinite"))
    }
}

/// Times as whole ticks, and the nanoseconds in one.
fn ticks(times: &ArrayRef) -> Result<(Vec<i128>, i128)> {
    let stored = || -> Result<_> {
        let ticks = cast(times, &DataType::Int64)?;
        Ok(ticks.as_primitive::<Int64Type>().values().iter().map(|&tick| tick.into()).collect())
    };
    let scaled = |scale| -> Result<_> {
        Ok(cast(times, &DataType::Decimal128(38, scale))?.as_primitive::<Decimal128Type>().values().to_vec())
    };
    Ok(match *times.data_type() {
        DataType::Timestamp(unit, _) => (stored()?, SECOND / i128::from(per_second(unit))),
        DataType::Date64 => (stored()?, 1_000_000),
        DataType::Date32 => (stored()?, 86_400 * SECOND),
        DataType::Decimal32(_, scale @ 0..=9)
        | DataType::Decimal64(_, scale @ 0..=9)
        | DataType::Decimal128(_, scale @ 0..=9) => (scaled(scale)?, SECOND / 10_i128.pow(scale as u32)),
        ref whole if whole.is_integer() => (scaled(0)?, SECOND),
        ref other => return Err(not_times(other)),
    })
}

fn not_times(found: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "the time column must hold timestamps, dates or numbers of seconds with up to 9 decimals, not {found}"
    ))
}
