//! Serves one byte stream: a socket, or a pipe. It carries one call at a time.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::time::Duration;

use anabranch_core::front_end::{Account, TRIFLE};
use anabranch_core::{Error, ErrorKind, Reply, Result};
use anabranch_net::Stranger;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::aggregate::is_change;
use crate::service::Responder;
use crate::stream::{Started, Transport};
use crate::wire::{Frame, Output, Request, StreamReader, StreamWriter, Unsent, keys};

/// Room for the whole of a usual request, so that one read fetches it.
const READ_BUFFER: usize = 32 << 10;
/// DuckDB looks for an interrupt only between two messages, so a step that takes time sends a filler this often.
const HEARTBEAT: Duration = Duration::from_millis(100);

pub(crate) struct Connection<S> {
    responder: Responder,
    socket: BufReader<S>,
    stranger: Stranger,
    account: Account,
    /// The last request, if it changed an aggregate's groups.
    last_change: Option<Request>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub(crate) fn new(responder: Responder, socket: S, stranger: Stranger) -> Self {
        let (account, socket) = (responder.account(), BufReader::with_capacity(READ_BUFFER, socket));
        Self { responder, socket, stranger, account, last_change: None }
    }

    /// Serves calls until the client closes, or until `shutdown` completes between two of them.
    pub(crate) async fn serve(mut self, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let served = self.serve_calls(shutdown).await;
        if let (Err(_), Some(change)) = (&served, &self.last_change) {
            // This fails only for a request that changed nothing.
            let _ = self.responder.doubt_change(change).await;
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
                    let message = "the worker is shutting down";
                    return self
                        .close_with(&Error::new(ErrorKind::Unavailable, "shutting_down", message))
                        .await;
                }
            }
            let frame = match self.read_request(std::mem::take(&mut may_skip_input)).await {
                Ok(Some(frame)) => frame,
                Ok(None) => continue,
                Err(error) => return self.close_with(&error).await,
            };
            self.stranger.admit();
            let is_init = Request::method_of(&frame) == Some("init");
            let outcome = match Request::parse(&frame, self.responder.service.max_message_bytes) {
                Ok(request) if is_init => {
                    match self.responder.start(&request, |_| Transport::Connection).await {
                        Ok(started) => {
                            self.run_stream(started).await?;
                            continue;
                        }
                        Err(error) => Err(error),
                    }
                }
                Ok(request) => {
                    let outcome = self.responder.unary(&request).await;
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
    async fn run_stream(&mut self, started: Started) -> io::Result<()> {
        let mut reader = self.reader();
        let ended = self.write_stream(&started, &mut reader).await;
        started.stream.close(&self.responder, matches!(ended, Ok(false))).await;
        drop(started);
        ended?;
        // Ticks and a cancel can still arrive after the output has ended.
        while reader.next(&mut self.socket).await.map_err(io::Error::other)?.is_some() {}
        Ok(())
    }

    /// Writes the header and the whole output stream, and says whether that ended without an error.
    async fn write_stream(&mut self, started: &Started, reader: &mut StreamReader) -> io::Result<bool> {
        let (Started { init, stream, header, first }, responder) = (started, self.responder.clone());
        // The schema leaves with the header. DuckDB repeats an init that breaks before the schema, and the piece
        // that its first tick had claimed would be lost.
        let mut output = Output::start(header.clone(), &first.schema).map_err(io::Error::other)?;
        self.send_output(output.pause()).await?;
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (outcome, is_readable) = loop {
            let next = tokio::select! {
                biased;
                next = reader.next(&mut self.socket) => next,
                // A client that has paused is told why the connection closes.
                error = self.responder.service.runtime.stopped() => Err(error),
            };
            let frame = match next {
                Ok(Some(frame)) if keys::is_cancel(&frame) => break (stream.lose_input(None).await, true),
                Ok(Some(frame)) => frame,
                Ok(None) => break (stream.end_input().await, true),
                Err(error) => break (Err(error), false),
            };
            let inputs = if init.input_schema().is_some() { keys::input(&frame) } else { keys::tick(&frame) };
            let mut step = pin!(async { Ok(stream.step(&responder, inputs?, None, 0).await?.reply) });
            let reply = loop {
                tokio::select! {
                    biased;
                    reply = &mut step => break reply,
                    // Dropping the step stops a handler that nobody waits for.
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
        let unsent = unsent.map_err(io::Error::other)?;
        // Nobody owns this account: a write that was stopped inside a header would pass for the end of the data.
        let _held =
            (unsent.bytes.len() > TRIFLE).then(|| self.account.another().hold("a reply", unsent.bytes.len()));
        for bytes in unsent.writes() {
            self.send(bytes).await?;
        }
        Ok(())
    }

    fn reader(&self) -> StreamReader {
        StreamReader::new(self.responder.service.max_message_bytes, &self.account)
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
