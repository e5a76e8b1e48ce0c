//! Functions that give any number of rows for each row.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::kernel::{Action, Kernel};
use super::optional::{absent, is_written};
use crate::{Args, Bind, Context, Function, Kind, Output, Result, State};

/// A function that gives any number of rows for each input row, in as many pages as it likes.
///
/// It keeps nothing from one input batch to the next, so the runtime is free to
/// [slice](Function::with_input_rows_per_call) its input.
///
/// ```
/// # use anabranch_core as anabranch;
/// use std::sync::Arc;
///
/// use anabranch::arrow::array::{RecordBatch, StringArray};
/// use anabranch::arrow::datatypes::{DataType, Field, Schema};
/// use anabranch::{Args, Bind, Column, Context, Function, Output, Result, RowTransform};
///
/// #[derive(Args)]
/// struct WordsArgs {
///     text: Column<String>,
/// }
///
/// struct Words;
///
/// impl RowTransform for Words {
///     type Args = WordsArgs;
///     type Cursor = ();
///
///     async fn bind(&self, _: &mut Bind<WordsArgs>) -> Result<Schema> {
///         Ok(Schema::new(vec![Field::new("word", DataType::Utf8, false)]))
///     }
///
///     async fn process(&self, cx: &Context<WordsArgs>, _: &mut (), input: RecordBatch) -> Result<Output> {
///         let (parents, words): (Vec<u32>, Vec<&str>) = (0..)
///             .zip(cx.args().text.of(&input))
///             .flat_map(|(row, text)| text.unwrap_or("").split_whitespace().map(move |word| (row, word)))
///             .unzip();
///         let batch = cx.batch([Arc::new(StringArray::from(words)) as _])?;
///         Ok(Output::new(batch).with_parent_rows(parents))
///     }
/// }
///
/// let words = Function::row_transform("words", Words);
/// ```
pub trait RowTransform: Send + Sync + 'static {
    /// Its input columns, and its named constants.
    type Args: Args;

    /// Where one answer stands between its pages. It starts afresh at each `process`.
    type Cursor: State;

    /// Checks a call, and gives the schema of its output.
    fn bind(&self, bind: &mut Bind<Self::Args>) -> impl Future<Output = Result<Schema>> + Send;

    /// Answers a batch, or gives the first page of the answer.
    fn process(
        &self,
        cx: &Context<Self::Args>,
        cursor: &mut Self::Cursor,
        input: RecordBatch,
    ) -> impl Future<Output = Result<Output>> + Send;

    /// Gives the next page after an output that said [`more`](Output::with_more). Its parent rows still count
    /// from the batch that `process` got.
    fn resume(
        &self,
        cx: &Context<Self::Args>,
        cursor: &mut Self::Cursor,
    ) -> impl Future<Output = Result<Output>> + Send {
        let _ = (cx, cursor);
        absent()
    }
}

impl Function {
    /// Declares a row transform.
    pub fn row_transform<F: RowTransform>(name: &str, handler: F) -> Self {
        let mut function = Self::new(name, Kind::RowTransform, RowTransformKernel(handler));
        function.has_resume = is_written(|(handler, cx, cursor)| F::resume(handler, cx, cursor));
        function
    }
}

struct RowTransformKernel<F>(F);

impl<F: RowTransform> Kernel for RowTransformKernel<F> {
    type Args = F::Args;
    type State = F::Cursor;

    async fn bind(&self, bind: &mut Bind<F::Args>) -> Result<Schema> {
        self.0.bind(bind).await
    }

    async fn call(&self, cx: &Context<F::Args>, cursor: &mut F::Cursor, action: Action) -> Result<Output> {
        let output = match action {
            Action::Process(input) => self.0.process(cx, cursor, input).await?,
            Action::Resume => self.0.resume(cx, cursor).await?,
            _ => return Err(action.unsupported()),
        };
        if !output.more {
            *cursor = F::Cursor::default();
        }
        Ok(output)
    }
}
