//! Stages as nodes of the physical plan that Ballista runs, and the codec that sends them.

use std::{fmt, sync::Arc};

use arrow::{
    array::{AsArray, RecordBatch, UInt64Array},
    datatypes::{DataType, Field, Schema, UInt64Type},
};
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::{
    common::{exec_datafusion_err, internal_datafusion_err, tree_node::TreeNodeRecursion},
    datasource::memory::MemorySourceConfig,
    error::{DataFusionError, Result},
    execution::{SendableRecordBatchStream, TaskContext},
    physical_expr::{EquivalenceProperties, PhysicalExpr, expressions::Column},
    physical_plan::{
        DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
        execution_plan::{Boundedness, EmissionType},
        repartition::RepartitionExec,
        stream::RecordBatchStreamAdapter,
    },
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::StreamExt;
use parking_lot::Mutex;
use ripple_storage::Ticket;
use serde::{Deserialize, Serialize};
use tokio::{runtime::Handle, sync::mpsc};

use super::{stages::Stage, task::TaskIo, wire, worker::Worker};
use crate::{Error, ErrorKind, job};

type Plan = Arc<dyn ExecutionPlan>;

/// The plan that runs `stages` of the job that `ticket` names, and gives its receipts.
pub fn plan(ticket: &Ticket, stages: &[Stage]) -> Result<Plan> {
    let node = |stage: Option<usize>, inputs: Vec<Plan>| -> Plan {
        Arc::new(StageExec::new(Assignment { ticket: ticket.clone(), stage }, inputs, None))
    };
    let shuffle = |input: &Plan, shares: usize| -> Result<Plan> {
        let by_key = Partitioning::Hash(vec![Arc::new(Column::new(wire::KEY, 0))], shares);
        Ok(Arc::new(RepartitionExec::try_new(input.clone(), by_key)?))
    };
    let mut plans: Vec<Plan> = Vec::new();
    for (number, stage) in stages.iter().enumerate() {
        let inputs = match stage.inputs.as_slice() {
            [] => vec![numbered_shares(stage.shares)?],
            inputs => inputs.iter().map(|(input, _)| shuffle(&plans[*input], stage.shares)).collect::<Result<_>>()?,
        };
        plans.push(node(Some(number), inputs));
    }
    // Ballista reruns the tasks of a lost executor only while a later stage needs their output. So we add a final stage
    // that does nothing but collect the receipts.
    let last = stages.iter().zip(&plans).filter(|(stage, _)| stage.route.is_none());
    Ok(node(None, last.map(|(_, plan)| shuffle(plan, 1)).collect::<Result<_>>()?))
}

/// An input of `shares` partitions, each holding one row with its own number.
fn numbered_shares(shares: usize) -> Result<Plan> {
    let schema = Arc::new(Schema::new(vec![Field::new("share", DataType::UInt64, false)]));
    let batch = |share: u64| RecordBatch::try_new(schema.clone(), vec![Arc::new(UInt64Array::from(vec![share]))]);
    let partitions: Vec<_> = (0..shares as u64).map(|share| Ok(vec![batch(share)?])).collect::<Result<_>>()?;
    Ok(MemorySourceConfig::try_new_exec(&partitions, schema, None)?)
}

/// The numbers in a batch of [`numbered_shares`].
pub fn share_numbers(batch: &RecordBatch) -> Vec<usize> {
    let numbers = batch.columns().first().and_then(|numbers| numbers.as_primitive_opt::<UInt64Type>());
    numbers.into_iter().flatten().flatten().map(|number| number as usize).collect()
}

/// Which stage of which job a [`StageExec`] runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Assignment {
    ticket: Ticket,
    /// `None` for the final stage, which only forwards its inputs.
    stage: Option<usize>,
}

/// Runs one stage, with a task for each partition of its inputs.
struct StageExec {
    assignment: Assignment,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    /// Set on an executor, and `None` on the client and the scheduler.
    worker: Option<Arc<Worker>>,
}

impl StageExec {
    fn new(assignment: Assignment, inputs: Vec<Plan>, worker: Option<Arc<Worker>>) -> Self {
        let shares = inputs.first().map_or(1, |input| input.properties().partitioning.partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(wire::SCHEMA.clone()),
            Partitioning::UnknownPartitioning(shares),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Self { assignment, inputs, properties: Arc::new(properties), worker }
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        "StageExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    /// The inputs are already partitioned by key, so the optimiser must not repartition them.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.assignment.clone(), inputs, self.worker.clone())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let worker = self.worker.clone().ok_or_else(|| internal_datafusion_err!("only an executor runs a stage"))?;
        let (sender, mut receiver) = mpsc::channel(2);
        let inputs = self.inputs.clone();
        let runtime = Handle::current();
        let lost = Arc::default();
        let (task_io, Assignment { ticket, stage }) =
            (Bridge { inputs, partition, context, runtime, sender, lost }, self.assignment.clone());
        // Operators block and need a large stack, so they run on one of the engine's threads.
        job::detach(move || {
            let pass_on = || {
                (0..task_io.inputs.len()).flat_map(|input| task_io.input(input)).try_for_each(|b| task_io.output(b?))
            };
            if let Err(error) =
                job::catch_panic(|| stage.map_or_else(pass_on, |stage| worker.run(&ticket, stage, &task_io)))
            {
                let error = task_io.lost.lock().take().unwrap_or_else(|| wire::pack_error(&error));
                // Sending fails only if the receiver is gone, and then nobody needs the error.
                let _ = task_io.sender.blocking_send(Err(error));
            }
        })?;
        let batches = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "StageExec: {:?}", self.assignment.stage)
    }
}

impl fmt::Debug for StageExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

/// Connects the blocking thread of a task to Ballista's async streams.
struct Bridge {
    inputs: Vec<Plan>,
    partition: usize,
    context: Arc<TaskContext>,
    runtime: Handle,
    sender: mpsc::Sender<Result<RecordBatch>>,
    /// The original error of a failed input. Ballista needs it unchanged to know which earlier task to run again.
    lost: Arc<Mutex<Option<DataFusionError>>>,
}

impl TaskIo for Bridge {
    fn input(&self, number: usize) -> Box<dyn Iterator<Item = crate::Result<RecordBatch>> + Send> {
        let input = self.inputs.get(number).cloned();
        let partition = self.partition;
        let context = self.context.clone();
        let open =
            async move { input.ok_or_else(|| exec_datafusion_err!("no input {number}"))?.execute(partition, context) };
        let mut batches = Box::pin(futures::TryStreamExt::try_flatten(futures::stream::once(open)));
        let runtime = self.runtime.clone();
        let lost = self.lost.clone();
        let keep = move |error: DataFusionError| {
            let ours =
                Error::new(ErrorKind::Storage, format!("cannot fetch an earlier task's rows: {}", error.message()));
            lost.lock().get_or_insert(error);
            ours
        };
        Box::new(std::iter::from_fn(move || Some(runtime.block_on(batches.next())?.map_err(&keep))))
    }

    fn output(&self, batch: RecordBatch) -> crate::Result<()> {
        self.sender.blocking_send(Ok(batch)).or_else(|_| self.check_not_cancelled())
    }

    fn check_not_cancelled(&self) -> crate::Result<()> {
        if self.sender.is_closed() { Err(Error::new(ErrorKind::Storage, "it is no longer wanted")) } else { Ok(()) }
    }
}

/// Marks an encoded [`StageExec`]. No protobuf message starts with a zero byte, so it cannot match one of Ballista's
/// nodes.
const TAG: &[u8] = b"\0ripple";

/// Serialises our plan nodes, and passes Ballista's nodes to Ballista's codec.
#[derive(Default)]
pub struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    worker: Option<Arc<Worker>>,
}

impl Codec {
    /// The codec of an executor, whose stages run on `worker`.
    pub fn with_worker(worker: Worker) -> Self {
        Self { worker: Some(Arc::new(worker)), ..Self::default() }
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let Some(ours) = bytes.strip_prefix(TAG) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        let assignment = serde_json::from_slice(ours).map_err(|error| DataFusionError::External(error.into()))?;
        Ok(Arc::new(StageExec::new(assignment, inputs.to_vec(), self.worker.clone())))
    }

    fn try_encode(&self, node: Plan, out: &mut Vec<u8>, converter: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        let Some(ours) = node.downcast_ref::<StageExec>() else {
            return self.ballista.try_encode(node, out, converter);
        };
        out.extend_from_slice(TAG);
        serde_json::to_writer(out, &ours.assignment).map_err(|error| DataFusionError::External(error.into()))
    }
}
