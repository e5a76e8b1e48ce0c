//! The operator that runs a call, with a substream for each partition.

use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::front_end::{Opened, ReplyStream, fan_out, request};
use anabranch_core::{Call, Kind, Reply};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, reset_plan_states};
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PhysicalExpr,
    PlanProperties, displayable,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::input::Input;
use super::lateral::Unanswered;
use crate::batches::{batch, expect_columns};
use crate::error::{InputError, external};
use crate::source::Callee;

/// What a [`CallExec`] is to do.
#[derive(Clone, Debug)]
pub(super) struct Work {
    pub(super) callee: Callee,
    pub(super) call: Call,
    /// It is no child of the operator, so that the optimiser cannot take away its order or change its partitions.
    pub(super) input: Option<Input>,
    /// The columns that the call must give.
    pub(super) output: SchemaRef,
    /// The places of `schema` among the input's columns that stay and those of `output`.
    pub(super) picked: Vec<usize>,
    pub(super) schema: SchemaRef,
    pub(super) limit: Option<usize>,
}

pub(super) struct CallExec {
    run: Arc<Run>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// One run of the operator. Its partitions share an execution, whose pieces are each read once.
struct Run {
    work: Work,
    execution: OnceCell<Arc<dyn Opened>>,
    has_started: Vec<AtomicBool>,
}

impl CallExec {
    pub(super) async fn new(work: Work, target_partitions: usize) -> anabranch_core::Result<Self> {
        let (mut execution, mut boundedness) = (None, Boundedness::Bounded);
        let partitions = match &work.input {
            // Only a scan's plan says how many can read it.
            None => execution.insert(work.open().await?).max_workers().min(target_partitions).max(1),
            Some(Input { plan, .. }) => {
                boundedness = plan.boundedness();
                if work.callee.has_finalize() { 1 } else { plan.output_partitioning().partition_count() }
            }
        };
        let emission = match work.callee.kind() {
            Kind::Buffering | Kind::Aggregate => EmissionType::Final,
            _ => EmissionType::Incremental,
        };
        let (equivalences, partitioning) =
            (EquivalenceProperties::new(work.schema.clone()), Partitioning::UnknownPartitioning(partitions));
        Ok(Self::of(
            work,
            execution,
            Arc::new(PlanProperties::new(equivalences, partitioning, emission, boundedness)),
        ))
    }

    fn of(work: Work, execution: Option<Arc<dyn Opened>>, properties: Arc<PlanProperties>) -> Self {
        let has_started = (0..properties.partitioning.partition_count()).map(|_| false.into()).collect();
        let run = Arc::new(Run { work, execution: OnceCell::new_with(execution), has_started });
        Self { run, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl Work {
    async fn open(&self) -> anabranch_core::Result<Arc<dyn Opened>> {
        self.callee
            .caller()
            .open_ephemeral(
                self.call.clone().parent_row(self.needs_parent_rows() || request(&self.call).parent_row),
            )
            .await
    }

    fn is_lateral(&self) -> bool {
        self.input.as_ref().is_some_and(|input| input.frame.arguments().is_some())
    }

    fn needs_parent_rows(&self) -> bool {
        self.is_lateral() && self.callee.kind() == Kind::RowTransform
    }

    fn rows(&self, reply: &Reply, unanswered: &Unanswered) -> Result<RecordBatch> {
        let (mut columns, answer) = (Vec::new(), reply.batch.columns());
        if self.is_lateral() {
            columns = unanswered.beside(reply, answer.last().filter(|_| self.needs_parent_rows()))?;
        }
        columns.extend_from_slice(answer);
        batch(
            &self.schema,
            self.picked.iter().map(|&at| columns[at].clone()).collect(),
            reply.batch.num_rows(),
        )
    }
}

impl Run {
    async fn read(
        self: Arc<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (failure, unanswered) = (InputError::default(), Unanswered::default());
        let feed = |input: &Input, partition| feed(input, partition, &context, &failure, &unanswered);
        let Work { callee, call, input, output, .. } = &self.work;
        let started = match input {
            Some(input) if callee.has_finalize() => {
                let partitions =
                    (0..input.plan.output_partitioning().partition_count()).map(|at| feed(input, at));
                let partitions = partitions.collect::<Result<Vec<_>>>()?;
                fan_out(callee.caller(), call.clone(), input.frame.schema(), partitions).await.map(|rows| {
                    ReplyStream {
                        schema: rows.schema().clone(),
                        replies: rows.map_ok(ReplyStream::reply).boxed(),
                    }
                })
            }
            _ => {
                let execution =
                    self.execution.get_or_try_init(|| self.work.open()).await.map_err(external)?;
                let (schema, mailbox) = match input {
                    Some(input) => (
                        Some(input.frame.schema()),
                        anabranch_core::Input::from_batches(feed(input, partition)?).boxed(),
                    ),
                    None => (None, stream::empty().boxed()),
                };
                execution.substream(partition as u64, schema, mailbox).await
            }
        };
        let ReplyStream { schema, replies } = started.map_err(|error| failure.or(error))?;
        let is_ours = self.work.needs_parent_rows() && !request(call).parent_row;
        let given = &schema.fields()[..schema.fields().len().saturating_sub(is_ours.into())];
        expect_columns(callee.name(), output.fields(), given)?;
        let replies =
            replies.map_err(move |error| failure.or(error)).try_filter(|it| ready(it.batch.num_rows() > 0));
        Ok(replies.map(move |reply| self.work.rows(&reply?, &unanswered)).boxed())
    }
}

/// One partition of the input, as the function gets it.
fn feed(
    input: &Input,
    partition: usize,
    context: &Arc<TaskContext>,
    failure: &InputError,
    unanswered: &Unanswered,
) -> Result<BoxStream<'static, anabranch_core::Result<RecordBatch>>> {
    let (frame, failure, unanswered) = (input.frame.clone(), failure.clone(), unanswered.clone());
    let prepare = move |given: Result<RecordBatch>| {
        let (_, columns, rows) = given?.into_parts();
        let whole = batch(frame.columns(), columns, rows)?;
        let Some(arguments) = frame.arguments() else { return Ok(whole) };
        let arguments = whole.project(arguments)?;
        unanswered.push(whole);
        Ok(arguments)
    };
    let batches = input.plan.execute(partition, context.clone())?.try_filter(|it| ready(it.num_rows() > 0));
    Ok(batches.map(prepare).map_err(move |error| failure.hold(error)).boxed())
}

impl ExecutionPlan for CallExec {
    fn name(&self) -> &str {
        "AnabranchExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        let mut work = self.run.work.clone();
        if let Some(input) = &mut work.input {
            input.plan = reset_plan_states(input.plan.clone())?;
        }
        Ok(Arc::new(Self::of(work, None, self.properties.clone())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if self.run.has_started.get(partition).is_none_or(|started| started.swap(true, Ordering::Relaxed)) {
            let name = self.run.work.callee.name();
            return exec_err!(
                "`{name}` has no unread partition {partition}. Reset a plan before it runs again"
            );
        }
        let batches = self.run.clone().read(partition, context).try_flatten_stream();
        let batches = Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches));
        Ok(Box::pin(LimitStream::new(
            batches,
            0,
            self.run.work.limit,
            BaselineMetrics::new(&self.metrics, partition),
        )))
    }
}

impl DisplayAs for CallExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Work { callee, call, input, schema, limit, .. } = &self.run.work;
        let (name, partitions) = (callee.name(), self.run.has_started.len());
        let columns = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())).join(", ");
        write!(f, "{}: function={name}, partitions={partitions}, projection=[{columns}]", self.name())?;
        request(call).filter.iter().try_for_each(|_| write!(f, ", filtered"))?;
        limit.iter().try_for_each(|limit| write!(f, ", limit={limit}"))?;
        let plan = |input: &Input| displayable(&*input.plan).indent(false).to_string();
        input
            .iter()
            .map(plan)
            .try_for_each(|plan| plan.lines().try_for_each(|line| write!(f, "\n    | {line}")))
    }
}

impl fmt::Debug for CallExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
