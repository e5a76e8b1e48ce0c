//! Functions that need all the rows of a key together.

use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use futures::TryStreamExt;

use super::kernel::{Action, Kernel};
use super::keys::{self, Keys};
use crate::batch::{assemble, find_column};
use crate::{Args, Batches, Bind, Context, Error, Function, Kind, Output, Result, States};

/// A function that gets all the rows of each key in one call, under every client and however the input was split.
///
/// The input may be far larger than memory. Only the rows of one key must fit, or the call is refused. To its
/// callers it is a [buffering](crate::Buffering) function.
///
/// ```
/// # use anabranch_core as anabranch;
/// use std::ops::Range;
///
/// use anabranch::arrow::array::{RecordBatch, UInt64Array};
/// use anabranch::arrow::compute::take_record_batch;
/// use anabranch::{Context, Function, Keyed, Result};
///
/// struct FirstOfEachUser;
///
/// impl Keyed for FirstOfEachUser {
///     type Args = ();
///
///     fn key(&self, _: &()) -> Vec<String> {
///         vec!["user".into()]
///     }
///
///     async fn process(&self, _: &Context<()>, rows: RecordBatch, keys: &[Range<usize>]) -> Result<RecordBatch> {
///         Ok(take_record_batch(&rows, &UInt64Array::from_iter_values(keys.iter().map(|key| key.start as u64)))?)
///     }
/// }
///
/// let first_of_each_user = Function::keyed("first_of_each_user", FirstOfEachUser);
/// ```
pub trait Keyed: Send + Sync + 'static {
    /// Its constants. The table itself is not among them.
    type Args: Args;

    /// The names of the input columns that make the key. They compare as in a GROUP BY, so NULL is a key too.
    fn key(&self, args: &Self::Args) -> Vec<String>;

    /// Checks a call, and gives the schema of its output: by default, the input's.
    fn bind(&self, bind: &mut Bind<Self::Args>) -> impl Future<Output = Result<Schema>> + Send {
        ready(Ok(Schema::clone(bind.input_schema())))
    }

    /// Answers the rows of some keys, each of which has its range in `keys`. It may run more than once for them.
    ///
    /// Keys come in ascending order, with NULL last. A key's rows come in substream order, and then as they were sent.
    fn process(
        &self,
        cx: &Context<Self::Args>,
        rows: RecordBatch,
        keys: &[Range<usize>],
    ) -> impl Future<Output = Result<RecordBatch>> + Send;
}

impl Function {
    /// Declares a function that needs all the rows of a key together.
    pub fn keyed<F: Keyed>(name: &str, handler: F) -> Self {
        let mut function = Self::new(name, Kind::Buffering, KeyedKernel(Arc::new(handler)));
        function.has_finalize = true;
        function
    }
}

struct KeyedKernel<F>(Arc<F>);

impl<F: Keyed> KeyedKernel<F> {
    fn key(&self, args: &F::Args, input: &Schema) -> Result<Vec<usize>> {
        match &self.0.key(args)[..] {
            [] => Err(Error::invalid("its key needs at least one column")),
            names => names.iter().map(|name| find_column(input, name)).collect(),
        }
    }
}

impl<F: Keyed> Kernel for KeyedKernel<F> {
    type Args = F::Args;
    type State = ();

    async fn bind(&self, bind: &mut Bind<F::Args>) -> Result<Schema> {
        let (output, input) = (self.0.bind(bind).await?, bind.input_schema());
        keys::output_fields(input.project(&self.key(bind.args(), input)?)?.fields()).map(|_| output)
    }

    async fn call(&self, _: &Context<F::Args>, (): &mut (), action: Action) -> Result<Output> {
        let Action::Process(input) = action else { return Err(action.unsupported()) };
        Ok(Output { spooled: vec![input], ..Output::empty() })
    }

    async fn finalize(&self, cx: &Context<F::Args>, states: States<()>) -> Result<Batches> {
        let key: Arc<[usize]> = self.key(cx.args(), cx.input_schema())?.into();
        let (handler, cx, by) = (self.0.clone(), cx.clone(), key.clone());
        let whole_keys = cx.group(states.spool(), move |rows| keys::order(&columns(rows, &by)));
        Ok(Batches::new(whole_keys.and_then(move |rows| {
            let (handler, cx, key) = (handler.clone(), cx.clone(), key.clone());
            async move {
                if rows.num_rows() == 0 {
                    return Ok(RecordBatch::new_empty(cx.output_schema().clone()));
                }
                let rows = assemble(cx.input_schema(), rows.columns().to_vec(), rows.num_rows())?;
                let keys = ranges(&columns(&rows, &key), rows.num_rows())?;
                handler.process(&cx, rows, &keys).await
            }
        })))
    }
}

fn columns(rows: &RecordBatch, key: &[usize]) -> Vec<ArrayRef> {
    key.iter().map(|&column| rows.column(column).clone()).collect()
}

/// Where each key's rows are, in columns that are sorted.
fn ranges(key: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    let (numbers, mut end) = (Keys::default().intern(key, rows)?, 0);
    let range = |equal: &[usize]| {
        end += equal.len();
        end - equal.len()..end
    };
    Ok(numbers.chunk_by(usize::eq).map(range).collect())
}
