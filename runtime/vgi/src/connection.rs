//! Serves one byte stream: a socket, or a pipe. It carries one call at a time.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, ExecutionId, Replies, Reply, Result};
use arrow::datatypes::{Schema, SchemaRef};
use futures::TryStreamExt;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::aggregate::is_change;
use crate::held::{FanOut, Held, Lockstep, Substream};
use crate::init::{Init, Role};
use crate::service::Session;
use crate::wire::{Frame, Output, Request, StreamReader, StreamWriter, Unsent, keys, unknown_execution};

/// Room for the whole of a usual request, so that one read fetches it.
const READ_BUFFER: usize = 32 << 10;
/// DuckDB looks for an interrupt only between two messages, so a turn that takes time sends a filler this often.
const HEARTBEAT: Duration = Duration::from_millis(100);

pub(crate) struct Connection<S> {
    session: Session,
    socket: BufReader<S>,
    /// The last request, if it changed an aggregate's groups.
    last_change: Option<Request>,
}

/// What stands behind a stream.
enum Stream {
    Scan(ExecutionId, Lockstep),
    Exchange(Lockstep),
    /// The execution is kept from expiring while its substream is open.
    Input(Substream, #[expect(dead_code, reason = "only held")] Arc<FanOut>),
    Result(Replies),
    Empty,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub(crate) fn new(session: Session, socket: S) -> Self {
        Self { session, socket: BufReader::with_capacity(READ_BUFFER, socket), last_change: None }
    }

    /// Serves calls until the client closes, or until `shutdown` completes between two of them.
    pub(crate) async fn serve(mut self, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let served = self.serve_calls(shutdown).await;
        if let (Err(_), Some(change)) = (&served, &self.last_change) {
            // This fails only for a request that changed nothing.
            let _ = self.session.doubt_change(change).await;
        }
        served
    }

    async fn serve_calls(&mut self, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let mut shutdown = pin!(shutdown);
        // After a failed init, one client sends its input stream all the same, and another does not.
        let mut may_skip_input = false;
        loop {
            let arrived = tokio::select! {
                biased;
                () = &mut shutdown => None,
                arrived = self.socket.fill_buf() => Some(arrived?),
            };
            match arrived {
                Some([_, ..]) => self.last_change = None,
                Some([]) => return Ok(()),
                None => {
                    return self
                        .close_with(&Error::new(
                            ErrorKind::Unavailable,
                            "shutting_down",
                            "the worker is shutting down",
                        ))
                        .await;
                }
            }
            let frame = match self.read_request(std::mem::take(&mut may_skip_input)).await {
                Ok(Some(frame)) => frame,
                Ok(None) => continue,
                Err(error) => return self.close_with(&error).await,
            };
            let is_init = Request::method_of(&frame) == Some("init");
            let outcome = match Request::parse(&frame, self.session.service.max_message_bytes) {
                Ok(request) if is_init => match self.session.start(&request).await {
                    Ok((header, schema, stream)) => {
                        self.run_stream(header, &schema, stream).await?;
                        continue;
                    }
                    Err(error) => Err(error),
                },
                Ok(request) => {
                    let outcome = self.session.unary(&request).await;
                    self.last_change = is_change(&request.method).then_some(request);
                    outcome
                }
                Err(error) => Err(error),
            };
            may_skip_input = is_init;
            self.send(&outcome.unwrap_or_else(|error| StreamWriter::failure(&error))).await?;
        }
    }

    /// `None` if the stream was the input of an init that failed.
    async fn read_request(&mut self, may_be_input: bool) -> Result<Option<Frame>> {
        let mut reader = self.reader();
        let first = reader.next(&mut self.socket).await?;
        if may_be_input && first.as_ref().and_then(Request::method_of).is_none() {
            while reader.next(&mut self.socket).await?.is_some() {}
            return Ok(None);
        }
        reader.sole(first, &mut self.socket).await.map(Some)
    }

    /// An error here means that the connection is of no further use.
    async fn run_stream(
        &mut self,
        header: Vec<u8>,
        schema: &SchemaRef,
        mut stream: Stream,
    ) -> io::Result<()> {
        let mut reader = self.reader();
        let ended = self.take_turns(header, schema, &mut reader, &mut stream).await;
        self.session.close(stream, matches!(ended, Ok(false))).await;
        ended?;
        // Ticks and a cancel can still arrive after the output has ended.
        while reader.next(&mut self.socket).await.map_err(io::Error::other)?.is_some() {}
        Ok(())
    }

    /// Writes the header and the whole output stream, and says whether that ended without an error.
    async fn take_turns(
        &mut self,
        header: Vec<u8>,
        schema: &SchemaRef,
        reader: &mut StreamReader,
        stream: &mut Stream,
    ) -> io::Result<bool> {
        // The schema leaves with the header. DuckDB repeats an init that breaks before the schema, and the piece
        // that its first tick had claimed would be lost.
        let mut output = Output::start(header, schema).map_err(io::Error::other)?;
        self.send_output(output.pause()).await?;
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (outcome, is_readable) = loop {
            let next = tokio::select! {
                biased;
                next = reader.next(&mut self.socket) => next,
                // A client that has paused is told why the connection closes.
                error = self.session.service.runtime.stopped() => Err(error),
            };
            let frame = match next {
                Ok(Some(frame)) if keys::is_cancel(&frame) => break (stream.cancel().await, true),
                Ok(Some(frame)) => frame,
                Ok(None) => break (stream.end_of_input().await, true),
                Err(error) => break (Err(error), false),
            };
            let mut turn = pin!(stream.turn(&frame));
            let reply = loop {
                tokio::select! {
                    biased;
                    reply = &mut turn => break reply,
                    // Dropping the turn stops a handler that nobody waits for.
                    () = closed(&mut self.socket) => return Err(io::ErrorKind::ConnectionAborted.into()),
                    _ = heartbeat.tick() => self.send_output(output.pause()).await?,
                }
            };
            match reply.and_then(|reply| write(reply, &mut output)) {
                Ok(true) => self.send_output(output.pause()).await?,
                ended => break (ended.map(drop), true),
            }
        };
        self.send_output(output.end(&outcome)).await?;
        if is_readable { Ok(outcome.is_ok()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    /// A client can take a silent close for the end of its data, so it is always told why.
    async fn close_with(&mut self, error: &Error) -> io::Result<()> {
        self.send(&StreamWriter::failure(error)).await
    }

    async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.write_all(bytes).await?;
        self.socket.flush().await
    }

    async fn send_output(&mut self, unsent: Result<Unsent>) -> io::Result<()> {
        for bytes in unsent.map_err(io::Error::other)?.writes() {
            self.send(bytes).await?;
        }
        Ok(())
    }

    fn reader(&self) -> StreamReader {
        StreamReader::new(self.session.service.max_message_bytes)
    }
}

/// Completes if the client goes away, and leaves anything that it sends unread.
async fn closed(socket: &mut BufReader<impl AsyncRead + Unpin>) {
    if socket.fill_buf().await.is_ok_and(|unread| !unread.is_empty()) {
        pending().await
    }
}

/// Says whether the output goes on.
fn write(reply: Option<Reply>, output: &mut Output) -> Result<bool> {
    let Some(reply) = reply else { return Ok(false) };
    output.logs(&reply.logs)?;
    // A result's last reply may be there only for its logs, and some clients stop at a batch without rows.
    if reply.is_final && reply.batch.num_rows() == 0 {
        return Ok(false);
    }
    output.batch(&reply.batch, keys::of_reply(&reply)).map(|()| true)
}

impl Stream {
    /// `None` ends the output.
    async fn turn(&mut self, frame: &Frame) -> Result<Option<Reply>> {
        match self {
            Self::Scan(_, lockstep) => lockstep.turn(keys::tick(frame)?).await,
            Self::Exchange(lockstep) => lockstep.answer(keys::input(frame)?).await.map(Some),
            Self::Input(substream, _) => substream.turn(keys::input(frame)?).await.map(Some),
            Self::Result(replies) => keys::tick(frame).map(|_| replies)?.try_next().await,
            Self::Empty => keys::tick(frame).map(|_| None),
        }
    }

    async fn end_of_input(&self) -> Result<()> {
        if let Self::Input(substream, _) = self { substream.end().await } else { Ok(()) }
    }

    async fn cancel(&self) -> Result<()> {
        if let Self::Input(substream, _) = self {
            substream.abandon().await;
        }
        Ok(())
    }
}

impl Session {
    /// The header stream, the output's schema, and what will answer the turns.
    async fn start(&self, request: &Request) -> Result<(Vec<u8>, SchemaRef, Stream)> {
        let (runtime, executions) = (&self.service.runtime, &self.service.executions);
        let init = Init::parse(runtime, &request.record()?, request.version, &self.principal)?;
        let any_id = || init.execution.unwrap_or_else(ExecutionId::random);
        let no_columns = || Arc::new(Schema::empty());
        let mut streams = None;
        let (id, schema, stream) = match &init.role {
            Role::Scan => match self.scan(&init).await? {
                Held::Scan(execution) => {
                    streams = Some(execution.max_workers());
                    let lockstep = Lockstep::start(|inputs| {
                        execution.substream(crate::service::mint_substream(), None, inputs)
                    })
                    .await?;
                    (execution.id(), lockstep.schema().clone(), Stream::Scan(execution.id(), lockstep))
                }
                Held::FinishedScan => {
                    (any_id(), runtime.describe(init.call.clone(), None).await?.schema, Stream::Empty)
                }
                _ => return Err(unknown_execution()),
            },
            Role::Exchange(input) => {
                let lockstep =
                    Lockstep::start(|inputs| runtime.exchange(init.call.clone(), input.clone(), inputs))
                        .await?;
                (any_id(), lockstep.schema().clone(), Stream::Exchange(lockstep))
            }
            Role::Input(input) => {
                let fan_out = self.fan_out(&init, input).await?;
                let (substream, schema) = fan_out.join(init.substream.clone()).await?;
                (fan_out.id(), schema, Stream::Input(substream, fan_out))
            }
            Role::Sink(input) => (self.fan_out(&init, input).await?.id(), no_columns(), Stream::Empty),
            Role::Finalize | Role::Drain => {
                let id = init.joined()?;
                let replies = executions.fan_out(&self.principal, id)?.finalize().await;
                // Only a buffering execution gets a destructor.
                if let Role::Finalize = init.role {
                    executions.release(&self.principal, id);
                }
                let replies = replies?;
                (id, replies.schema().clone(), Stream::Result(replies))
            }
            Role::Nothing => (any_id(), no_columns(), Stream::Empty),
        };
        init.check_schema(&schema)?;
        let mut header = Vec::new();
        StreamWriter::whole(&init.header(id, streams)?, &[], &mut header)?;
        Ok((header, schema, stream))
    }

    async fn scan(&self, init: &Init) -> Result<Held> {
        if let Some(id) = init.execution {
            return self.service.executions.get(&self.principal, id);
        }
        let execution = self.service.runtime.open(init.call.clone().ephemeral()).await?;
        self.service.executions.hold(&self.principal, execution.id(), Held::Scan(execution.clone()));
        Ok(Held::Scan(execution))
    }

    async fn close(&self, stream: Stream, failed: bool) {
        match stream {
            Stream::Scan(id, _) if failed => self.service.executions.release(&self.principal, id),
            // The pieces are used up, or the client wants no more rows, or it has seen its connection break.
            Stream::Scan(id, _) => self.service.executions.hold(&self.principal, id, Held::FinishedScan),
            Stream::Input(substream, _) => substream.abandon().await,
            _ => {}
        }
    }
}
