//! What stands behind a stream, on a connection or over HTTP: the one place where an init's role decides that.

use std::sync::Arc;

use anabranch_core::front_end::{CheckpointRef, Lockstep, ScanSession, Stepped, TableSession, Turns};
use anabranch_core::{Execution, ExecutionId, Input, Replies, Result};
use arrow::datatypes::{Schema, SchemaRef};
use futures::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use crate::init::{Init, Role};
use crate::service::Responder;
use crate::wire::Request;

#[derive(Clone, Copy)]
pub(crate) enum Transport {
    /// The stream lasts as long as its connection, and its execution is a session.
    Connection,
    /// Each turn opens the stream again, under this number and in any process. So its execution is stored, if it can be.
    Http(u64),
}

pub(crate) struct Stream {
    pub(crate) execution: ExecutionId,
    /// How many streams a scan has use for.
    pub(crate) scan_streams: Option<usize>,
    source: Source,
}

enum Source {
    Actor(Lockstep, Member),
    Result(Mutex<Replies>),
    Turns(Turns),
    /// The recorded result of a stored execution.
    Recorded(Execution),
    /// The result of a session, read by number.
    Buffered,
    Empty(SchemaRef),
}

/// The session of an actor, which does not expire while it is held here.
enum Member {
    None,
    Scan(Arc<ScanSession>),
    Table(#[expect(dead_code, reason = "only held")] Arc<TableSession>),
}

/// A stream whose header has not left yet.
pub(crate) struct Started {
    pub(crate) init: Init,
    pub(crate) stream: Stream,
    pub(crate) header: Vec<u8>,
    /// The schema, any logs, and over HTTP the first checkpoint.
    pub(crate) first: Stepped,
}

impl Responder {
    pub(crate) async fn start(
        &self,
        request: &Request,
        transport: impl FnOnce(&Init) -> Transport,
    ) -> Result<Started> {
        let init =
            Init::parse(&self.service.runtime, &request.record()?, request.version, &self.principal).await?;
        let stream = match (&init.role, init.execution) {
            (Role::Scan, Some(id)) if Turns::is_used_up(&self.service.runtime, id, &self.principal) => {
                self.no_rows(&init, id).await?
            }
            _ => self.open_stream(&init, transport(&init)).await?,
        };
        let just = |schema: &SchemaRef| Stepped::new(schema, None);
        let first = match &stream.source {
            Source::Actor(actor, _) => just(actor.schema()),
            Source::Result(replies) => just(replies.lock().await.schema()),
            Source::Turns(turns) => turns.take(None, Vec::new()).await?,
            Source::Recorded(execution) => Turns::finalize(execution).await?,
            Source::Buffered => just(&self.table_session(stream.execution)?.start_reading().await?),
            Source::Empty(schema) => just(schema),
        };
        init.check_schema(&first.schema)?;
        Ok(Started { header: init.header(stream.execution, stream.scan_streams)?, init, stream, first })
    }

    /// Joins the execution that `init` names, or else opens one.
    pub(crate) async fn open_stream(&self, init: &Init, transport: Transport) -> Result<Stream> {
        use Transport::{Connection, Http};
        let (runtime, sessions, call) = (&self.service.runtime, self.sessions(), || init.call.clone());
        let any_id = || init.execution.unwrap_or_else(ExecutionId::random);
        let table = async |input: &SchemaRef| match init.execution {
            Some(id) => self.table_session(id),
            None => sessions.table(call(), input.clone()).await.inspect(|session| self.uses(session.id())),
        };
        let stored = async || match init.execution {
            Some(id) => {
                Ok(runtime.execution(id, &self.principal).await?.with_secrets(init.call.secrets().to_vec()))
            }
            None => runtime.open(call()).await,
        };
        let mut scan_streams = None;
        let (execution, source) = match (&init.role, transport) {
            (Role::Scan, Connection) => {
                let scan = match init.execution {
                    Some(id) => sessions.find(&self.principal, id)?,
                    None => sessions.scan(call()).await?,
                };
                self.uses(scan.id());
                let Some(execution) = scan.execution() else { return self.no_rows(init, scan.id()).await };
                scan_streams = Some(execution.max_workers());
                let actor =
                    Lockstep::start(|inputs| execution.substream(new_substream(), None, inputs)).await?;
                (scan.id(), Source::Actor(actor, Member::Scan(scan)))
            }
            (Role::Scan | Role::Input(_), Http(substream)) => {
                let (execution, input) = (stored().await?, init.input_schema().cloned());
                scan_streams = input.is_none().then(|| execution.max_workers());
                (execution.id(), Source::Turns(Turns::substream(runtime, execution, substream, input)?))
            }
            (Role::Exchange(input), Connection) => {
                let start = |inputs| runtime.exchange(call(), input.clone(), inputs);
                (any_id(), Source::Actor(Lockstep::start(start).await?, Member::None))
            }
            (Role::Exchange(input), Http(_)) => {
                (any_id(), Source::Turns(Turns::exchange(runtime, call(), input.clone())?))
            }
            (Role::Input(input), Connection) => {
                let session = table(input).await?;
                (
                    session.id(),
                    Source::Actor(
                        session.start_substream(init.substream.clone()).await?,
                        Member::Table(session),
                    ),
                )
            }
            (Role::Finalize | Role::Drain, Connection) => {
                let id = init.joined()?;
                let replies = self.table_session(id)?.finalize().await;
                // Only a buffering execution gets a destructor.
                if let Role::Finalize = init.role {
                    sessions.release(&self.principal, id);
                }
                (id, Source::Result(Mutex::new(replies?)))
            }
            (Role::Finalize, Http(_)) => (init.joined()?, Source::Recorded(stored().await?)),
            (Role::Drain, Http(_)) => (init.joined()?, Source::Buffered),
            (Role::Sink(input), _) => (table(input).await?.id(), Source::Empty(Schema::empty().into())),
            (Role::Nothing, _) => (any_id(), Source::Empty(Schema::empty().into())),
        };
        Ok(Stream { execution, scan_streams, source })
    }

    /// The stream of a reader that joins a scan which has nothing left.
    async fn no_rows(&self, init: &Init, execution: ExecutionId) -> Result<Stream> {
        let source = Source::Empty(self.service.runtime.describe(init.call.clone(), None).await?.schema);
        Ok(Stream { execution, scan_streams: None, source })
    }
}

impl Stream {
    /// Answers the messages of a request, which has this number in the stream. No reply ends the output.
    pub(crate) async fn step(
        &self,
        responder: &Responder,
        inputs: Vec<Input>,
        from: Option<&CheckpointRef>,
        number: u64,
    ) -> Result<Stepped> {
        let (schema, reply) = match &self.source {
            Source::Actor(actor, _) => (actor.schema().clone(), actor.step(inputs).await?),
            Source::Result(replies) => {
                let mut replies = replies.lock().await;
                (replies.schema().clone(), replies.try_next().await?)
            }
            Source::Turns(turns) => return turns.take(from, inputs).await,
            Source::Recorded(execution) => return Turns::result_chunk(execution, number).await,
            Source::Buffered => responder.table_session(self.execution)?.read(number).await?,
            Source::Empty(schema) => (schema.clone(), None),
        };
        Ok(Stepped::new(&schema, reply))
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self.source, Source::Empty(_))
    }

    pub(crate) async fn end_input(&self) -> Result<()> {
        if let Source::Actor(actor, Member::Table(_)) = &self.source { actor.commit().await } else { Ok(()) }
    }

    /// Records that the input after `from` was lost or cancelled, so that there can be no finalize without it.
    pub(crate) async fn lose_input(&self, from: Option<&CheckpointRef>) -> Result<()> {
        match (&self.source, from) {
            (Source::Actor(actor, Member::Table(_)), _) => actor.abandon().await,
            (Source::Turns(turns), Some(from)) => turns.fail(from).await?,
            _ => {}
        }
        Ok(())
    }

    /// Leaves the session of a stream on a connection.
    pub(crate) async fn close(&self, responder: &Responder, failed: bool) {
        match &self.source {
            Source::Actor(_, Member::Scan(_)) if failed => {
                responder.sessions().release(&responder.principal, self.execution)
            }
            // The pieces are used up, or the client wants no more rows, or it has seen its connection break.
            Source::Actor(_, Member::Scan(scan)) => scan.finish(),
            Source::Actor(actor, Member::Table(_)) => actor.abandon().await,
            _ => {}
        }
    }
}

/// A substream number that no other stream has, in any process.
pub(crate) fn new_substream() -> u64 {
    substream_named(ExecutionId::random().as_bytes())
}

/// The number that stands for a client's name of a substream.
pub(crate) fn substream_named(name: &[u8]) -> u64 {
    Sha256::digest(name).iter().take(size_of::<u64>()).fold(0, |number, byte| number << 8 | u64::from(*byte))
        >> 1
}
