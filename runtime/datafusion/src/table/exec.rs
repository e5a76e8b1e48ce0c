//! The operator that stands for a call in DataFusion's plan.

use std::fmt;
use std::sync::Arc;

use anabranch_core::Kind;
use anabranch_core::front_end::request;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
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
    PlanProperties, StatisticsArgs, displayable,
};

use super::run::{Run, Work};

pub(super) struct CallExec {
    run: Arc<Run>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl CallExec {
    pub(super) async fn new(work: Work, target_partitions: usize) -> Result<Self> {
        let mut execution = None;
        let partitions = match &work.input {
            // Only a scan's plan says how many can read it.
            None => execution.insert(work.open().await?).max_workers().min(target_partitions).max(1),
            Some(_) if work.callee.has_finalize() => 1,
            Some(input) => input.count(),
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(work.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            match work.callee.kind() {
                Kind::Buffering | Kind::Aggregate => EmissionType::Final,
                _ => EmissionType::Incremental,
            },
            work.input.as_ref().map_or(Boundedness::Bounded, |input| input.plan.boundedness()),
        );
        Ok(Self::of(Run::new(work, execution, partitions), Arc::new(properties)))
    }

    fn of(run: Run, properties: Arc<PlanProperties>) -> Self {
        Self { run: Arc::new(run), properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }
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
        Ok(Arc::new(Self::of(Run::new(work, None, self.partitions()), self.properties.clone())))
    }

    /// Nothing here is exact, since DataFusion would answer `count(*)` from it.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = self.run.work.estimated_rows.filter(|_| args.partition().is_none());
        let rows = rows.and_then(|rows| rows.try_into().ok()).map_or(Precision::Absent, Precision::Inexact);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches =
            RecordBatchStreamAdapter::new(self.schema(), self.run.clone().read(partition, context)?);
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        Ok(Box::pin(LimitStream::new(Box::pin(batches), 0, self.run.work.limit, metrics)))
    }
}

impl DisplayAs for CallExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Work { callee, call, input, schema, limit, .. } = &self.run.work;
        let (name, partitions) = (callee.name(), self.partitions());
        let columns = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())).join(", ");
        write!(f, "{}: function={name}, partitions={partitions}, projection=[{columns}]", self.name())?;
        request(call).filter.iter().try_for_each(|_| write!(f, ", filtered"))?;
        limit.iter().try_for_each(|limit| write!(f, ", limit={limit}"))?;
        let input = input.as_ref().map(|input| displayable(&*input.plan).indent(false).to_string());
        input.unwrap_or_default().lines().try_for_each(|line| write!(f, "\n    | {line}"))
    }
}

impl fmt::Debug for CallExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
