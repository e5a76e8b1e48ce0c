//! A dynamic function as a handler. It restores within its first call, and takes a snapshot within the call before.

use arrow::datatypes::Schema;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::{Arguments, Dynamic, Step};
use crate::function::kernel::{Action, Kernel};
use crate::function::state;
use crate::{Batches, Bind, Context, Error, Kind, Output, Result, States};

pub(super) struct DynamicKernel<F> {
    pub(super) handler: F,
    pub(super) kind: Kind,
}

/// It is written as its snapshot alone.
pub(super) struct Slot<H> {
    handler: Option<H>,
    /// Unless the state has changed since.
    snapshot: Option<Bytes>,
}

impl<H> Default for Slot<H> {
    fn default() -> Self {
        Self { handler: None, snapshot: Some(Bytes::new()) }
    }
}

impl<H> Serialize for Slot<H> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.snapshot
            .as_ref()
            .ok_or_else(|| ser::Error::custom("no snapshot was asked for"))?
            .serialize(serializer)
    }
}

impl<'de, H> Deserialize<'de> for Slot<H> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { handler: None, snapshot: Some(Bytes::deserialize(deserializer)?) })
    }
}

impl<F: Dynamic> Kernel for DynamicKernel<F> {
    type Args = Arguments<F::Bound>;
    type State = Slot<F::Handler>;

    async fn bind(&self, bind: &mut Bind<Self::Args>) -> Result<Schema> {
        let schema = self.handler.bind(bind).await?;
        if self.kind == Kind::Scalar && schema.fields().len() != 1 {
            return Err(Error::invalid_output("a scalar must bind to one column"));
        }
        Ok(schema)
    }

    async fn plan(&self, cx: &Context<Self::Args>) -> Result<Vec<Bytes>> {
        let pieces = self.handler.plan(cx).await?;
        pieces.iter().map(|piece| state::encode(piece, Vec::new()).map(Bytes::from)).collect()
    }

    async fn call(&self, cx: &Context<Self::Args>, slot: &mut Self::State, action: Action) -> Result<Output> {
        let (step, rows) = match action {
            Action::Process(input) => (Some(Step::Process(input.clone())), input.num_rows()),
            Action::Resume | Action::Next => (Some(Step::Resume), 0),
            Action::Cancel => (Some(Step::Cancel), 0),
            Action::Snapshot => (None, 0),
            _ => return Err(action.unsupported()),
        };
        let handler = match (&mut slot.handler, slot.snapshot.take()) {
            (Some(handler), _) => handler,
            (none, snapshot) => none.insert(self.handler.restore(cx, snapshot.unwrap_or_default()).await?),
        };
        let output = match step {
            Some(step) => self.handler.call(cx, handler, step).await?,
            None => Output::empty(),
        };
        if cx.scope.steering.wants_snapshot {
            slot.snapshot = Some(self.handler.snapshot(cx, handler).await?);
        }
        match self.kind {
            Kind::Scalar if output.rows() != rows => {
                Err(Error::invalid_output(format!("it returned {} rows for {rows}", output.rows())))
            }
            Kind::Buffering if output.rows() > 0 => {
                Err(Error::invalid_output("a buffering function gives rows only at finalize"))
            }
            Kind::Table => Ok(Output { ends_piece: !output.more, more: false, ..output }),
            _ => Ok(output),
        }
    }

    async fn finalize(&self, cx: &Context<Self::Args>, states: States<Self::State>) -> Result<Batches> {
        self.handler.finalize(cx, states.read_as()).await
    }
}
