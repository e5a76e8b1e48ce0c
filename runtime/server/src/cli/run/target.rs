//! One call, on a runtime in this process or on a server. The rest of `run` cannot tell which.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::front_end::{Caller, Opened, ReplyStream, start_each};
use anabranch_core::{Call, Input, Limits, Result, Runtime, RuntimeBuilder};
use anabranch_flight::FunctionInfo;
use arrow::datatypes::SchemaRef;
use futures::future::OptionFuture;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::cli::lifecycle::shut_down_resources;
use crate::cli::remote::{Remote, from_server};

/// How long handlers get to return, or a server to release the execution, before the process exits.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const NO_TIMEOUT: Duration = Duration::from_secs(1_000_000_000);

pub(super) struct Target {
    pub functions: Vec<FunctionInfo>,
    caller: Box<dyn Caller>,
    /// The caller again, if it is in this process.
    runtime: Option<Runtime>,
    /// There is an execution once a call has been opened on several substreams.
    execution: Option<Arc<dyn Opened>>,
}

impl Target {
    pub(super) async fn start(
        remote: &Remote,
        builder: RuntimeBuilder,
        mut limits: Limits,
    ) -> anyhow::Result<Self> {
        if remote.is_named() {
            let client = remote.connect().await?;
            let functions = client.functions().await.map_err(from_server)?;
            return Ok(Self { functions, caller: Box::new(client), runtime: None, execution: None });
        }
        // A pager or a quiet pipe may take as long as it likes, and the user has Ctrl-C.
        (limits.stall_timeout, limits.input_timeout, limits.call_deadline) =
            (NO_TIMEOUT, NO_TIMEOUT, NO_TIMEOUT);
        let runtime = builder.limits(limits).build()?;
        let functions = runtime.functions().map(Into::into).collect();
        Ok(Self { functions, caller: Box::new(runtime.clone()), runtime: Some(runtime), execution: None })
    }

    /// Starts `count` substreams, and gives the two ends of each. A scan has no schema, and may get fewer.
    pub(super) async fn open(
        &mut self,
        call: Call,
        schema: Option<SchemaRef>,
        mut count: usize,
    ) -> Result<(Vec<mpsc::Sender<Input>>, Vec<ReplyStream>)> {
        let channel = || {
            let (sender, mut received) = mpsc::channel(1);
            (sender, stream::poll_fn(move |cx| received.poll_recv(cx)).map(Ok).boxed())
        };
        if count == 1 {
            let (sender, mailbox) = channel();
            return Ok((vec![sender], vec![self.caller.start(call, schema, mailbox).await?]));
        }
        let execution = self.execution.insert(self.caller.open_ephemeral(call).await?);
        if schema.is_none() {
            count = count.min(execution.max_workers().max(1));
        }
        let (senders, mailboxes) = (0..count).map(|_| channel()).unzip();
        Ok((senders, start_each(&**execution, schema, mailboxes).await?))
    }

    /// `None` if there was one substream, because that has given the result itself.
    pub(super) async fn finalize(&self, substreams: usize) -> Result<Option<ReplyStream>> {
        OptionFuture::from(self.execution.as_ref().map(|opened| opened.finalize(substreams as u64)))
            .await
            .transpose()
    }

    /// Stops what still runs, and frees what it holds. A server that does not hear of it lets it expire.
    pub(super) async fn close(self) {
        let closing = async {
            OptionFuture::from(self.execution.as_ref().map(|execution| execution.close())).await;
            OptionFuture::from(self.runtime.as_ref().map(Runtime::stop_calls)).await;
        };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
        OptionFuture::from(self.runtime.as_ref().map(shut_down_resources)).await;
    }
}
