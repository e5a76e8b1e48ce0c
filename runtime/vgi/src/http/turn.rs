//! A stream over HTTP. Between its turns it lives in a cursor that the client carries, so a turn can be
//! repeated, and the next one can reach another process.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anabranch_core::front_end::{CheckpointRef, Recent, Stepped};
use anabranch_core::{Error, ExecutionId, Input, Reply, Result, Validators};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::token::{Token, invalid_cursor, random};
use crate::init::Init;
use crate::service::Responder;
use crate::stream::{Started, Stream, Transport, new_substream, substream_named};
use crate::wire::keys::{self, Metadata};
use crate::wire::{Frame, Record, Request, StreamWriter, Version};

const CALL_KEY: &str = "vgi_rpc.call_state#b64";
const CURSOR_KEY: &str = "vgi_rpc.stream_state#b64";

type StreamId = [u8; 16];

/// Made once for a stream. It holds the call's secrets, so it is never stored. It is of use only together with
/// a fresh cursor, and so needs no expiry of its own.
#[derive(Serialize, Deserialize)]
struct CallToken {
    stream: StreamId,
    version: Version,
    init: Bytes,
}

impl Token for CallToken {
    const KIND: &'static str = "anabranch call 1";
}

#[derive(Serialize, Deserialize)]
struct Cursor {
    stream: StreamId,
    made: SystemTime,
    execution: [u8; 16],
    substream: u64,
    /// How many turns came before, which numbers the replies of a result.
    turns: u64,
    checkpoint: Option<CheckpointRef>,
    /// The validators of an init request, on their way to the scan's first tick.
    validators: Option<(Option<String>, Option<SystemTime>)>,
}

impl Token for Cursor {
    const KIND: &'static str = "anabranch cursor 1";
}

/// The streams whose turns came a moment ago. To decrypt and parse a stream's call, to find its execution and to bind
/// takes longer than the rest of a turn. Nothing depends on this: any turn works without it.
pub(crate) struct OpenCalls {
    recent: Arc<Recent<StreamId, OpenCall>>,
    _expiry: AbortOnDropHandle<()>,
}

struct OpenCall {
    /// The token that the call came from.
    token: String,
    init: Init,
    stream: Stream,
}

impl OpenCalls {
    /// An idle stream is forgotten within two of these. Until then it holds its secrets, and renews its lease.
    const PERIOD: Duration = Duration::from_millis(250);
    /// Bounds the tokens, and with them what was parsed from them.
    const TOKEN_BYTES: usize = 32 << 20;

    pub(crate) fn start() -> Result<Self> {
        let recent = Arc::new(Recent::new(Self::TOKEN_BYTES));
        let expiring = recent.clone();
        let expiry = Handle::try_current().map_err(Error::invalid)?.spawn(async move {
            loop {
                tokio::time::sleep(Self::PERIOD).await;
                expiring.retain(|_, idle| idle < Self::PERIOD);
            }
        });
        Ok(Self { recent, _expiry: AbortOnDropHandle::new(expiry) })
    }
}

impl Responder {
    /// No work is claimed and no row is sent yet. A client that repeats this request forgets the first stream,
    /// and whatever that had taken would be lost.
    pub(super) async fn start_stream(&self, request: &Request, frame: &Frame) -> Result<Vec<u8>> {
        let mut substream = new_substream();
        let transport = |init: &Init| {
            // Two streams of a scan with one number would be given the same pieces.
            substream = init
                .substream
                .as_deref()
                .filter(|_| init.input_schema().is_some())
                .map_or(substream, substream_named);
            Transport::Http(substream)
        };
        let Started { stream, header: mut out, first, .. } = self.start(request, transport).await?;
        let mut writer = StreamWriter::start(&first.schema, &mut out)?;
        writer.logs(&first.reply.map(|reply| reply.logs).unwrap_or_default(), &mut out)?;
        if !stream.is_empty() {
            let init = request.params.required(Record::get, "request")?;
            let call = CallToken { stream: random()?, version: request.version, init };
            let cursor = Cursor {
                stream: call.stream,
                made: SystemTime::now(),
                execution: *stream.execution.as_bytes(),
                substream,
                turns: 0,
                checkpoint: first.checkpoint,
                validators: keys::validators(frame).map(|sent| (sent.if_none_match, sent.if_modified_since)),
            };
            let call = self.service.tokens.encrypt(&call, &self.principal)?;
            writer.signal(vec![(CALL_KEY.into(), call), self.cursor_entry(&cursor)?], &mut out)?;
        }
        writer.end(&mut out);
        Ok(out)
    }

    pub(super) async fn continue_stream(&self, frame: &Frame) -> Result<Vec<u8>> {
        let cursor: Cursor = self.service.tokens.decrypt(frame.get(CURSOR_KEY), &self.principal)?;
        self.service.tokens.check_fresh(cursor.made)?;
        let nothing = || write_turn(&Schema::empty().into(), None, Vec::new(), false);
        // The reader of a result has nothing to cancel, and its execution may be gone.
        if keys::is_cancel(frame) && cursor.checkpoint.is_none() {
            return self.call_token(&cursor, frame.get(CALL_KEY)).and_then(|_| nothing());
        }
        let call = self.open_call(&cursor, frame.get(CALL_KEY)).await?;
        let (OpenCall { init, stream, .. }, from) = (&*call, cursor.checkpoint.as_ref());
        let inputs = match (keys::is_cancel(frame), init.input_schema().is_some()) {
            (true, _) if stream.scan_streams.is_some() => vec![Input::End],
            (true, _) => return stream.lose_input(from).await.and_then(|()| nothing()),
            (false, true) => match keys::input(frame) {
                Ok(inputs) => inputs,
                Err(error) => return stream.lose_input(from).await.and(Err(error)),
            },
            (false, false) => {
                let validators = cursor.validators.and_then(|(etag, since)| Validators::new(etag, since));
                validators.map(Input::Validators).into_iter().chain(keys::tick(frame)?).collect()
            }
        };
        let Stepped { schema, reply, checkpoint } = stream.step(self, inputs, from, cursor.turns).await?;
        reply.iter().try_for_each(|_| init.check_schema(&schema))?;
        let goes_on = checkpoint.is_some()
            || reply.as_ref().is_some_and(|reply| reply.is_final && reply.batch.num_rows() > 0);
        let next = Cursor {
            made: SystemTime::now(),
            turns: cursor.turns + 1,
            checkpoint,
            validators: None,
            ..cursor
        };
        let next = goes_on.then(|| self.cursor_entry(&next)).transpose()?;
        write_turn(&schema, reply, next.into_iter().collect(), init.input_schema().is_some())
    }

    /// The cursor must have been decrypted for this principal.
    async fn open_call(&self, cursor: &Cursor, token: Option<&str>) -> Result<Arc<OpenCall>> {
        let (service, recent) = (&self.service, &self.service.open_calls.recent);
        if let Some(call) = recent.get(&cursor.stream).filter(|call| Some(&*call.token) == token) {
            return Ok(call);
        }
        let call = self.call_token(cursor, token)?;
        let request = Record::decode(&call.init, service.max_message_bytes)?;
        let mut init = Init::parse(&service.runtime, &request, call.version, &self.principal).await?;
        init.execution = Some(ExecutionId::from_bytes(cursor.execution));
        let stream = self.open_stream(&init, Transport::Http(cursor.substream)).await?;
        let token = token.unwrap_or_default();
        Ok(recent.get_or_insert(
            cursor.stream,
            Arc::new(OpenCall { token: token.into(), init, stream }),
            token.len(),
        ))
    }

    fn call_token(&self, cursor: &Cursor, token: Option<&str>) -> Result<CallToken> {
        let call: CallToken = self.service.tokens.decrypt(token, &self.principal)?;
        (call.stream == cursor.stream)
            .then_some(call)
            .ok_or_else(|| invalid_cursor("belongs to another call"))
    }

    fn cursor_entry(&self, cursor: &Cursor) -> Result<(String, String)> {
        Ok((CURSOR_KEY.into(), self.service.tokens.encrypt(cursor, &self.principal)?))
    }
}

/// An exchange's cursor rides on its reply. A producer's follows alone, and without one the stream has ended.
fn write_turn(
    schema: &SchemaRef,
    reply: Option<Reply>,
    mut cursor: Metadata,
    is_exchange: bool,
) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    let mut writer = StreamWriter::start(schema, &mut out)?;
    if let Some(reply) = reply {
        writer.logs(&reply.logs, &mut out)?;
        let mut metadata = keys::of_reply(&reply);
        if is_exchange {
            metadata.append(&mut cursor);
        }
        if reply.batch.num_rows() > 0 || !metadata.is_empty() {
            writer.batch(&reply.batch, metadata, &mut out)?;
        }
    }
    if !cursor.is_empty() {
        writer.signal(cursor, &mut out)?;
    }
    writer.end(&mut out);
    Ok(out)
}
