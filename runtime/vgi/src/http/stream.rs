//! A stream over HTTP. Between its turns it lives in a cursor that the client carries, so a turn can be
//! repeated, and the next one can reach another process.

use std::sync::Arc;
use std::time::SystemTime;

use anabranch_core::front_end::{Checkpoint, Turned};
use anabranch_core::{Execution, ExecutionId, Input, Reply, Result, Validators};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::recent::{OpenCall, StreamId};
use super::seal::{Token, invalid_cursor, random};
use crate::init::{Init, Role};
use crate::service::{Session, mint_substream, substream_named};
use crate::wire::keys::{self, Metadata};
use crate::wire::{Frame, Record, Request, StreamWriter, Version};

const CALL_KEY: &str = "vgi_rpc.call_state#b64";
const CURSOR_KEY: &str = "vgi_rpc.stream_state#b64";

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
    /// How many batches of a result have been read.
    turns: u64,
    checkpoint: Option<Checkpoint>,
    /// The validators of an init request, on their way to the scan's first tick.
    validators: Option<(Option<String>, Option<SystemTime>)>,
}

impl Token for Cursor {
    const KIND: &'static str = "anabranch cursor 1";
}

impl Session {
    /// No work is claimed and no row is sent yet. A client that repeats this request forgets the first stream,
    /// and whatever that had taken would be lost.
    pub(super) async fn start_stream(&self, request: &Request, frame: &Frame) -> Result<Vec<u8>> {
        let runtime = &self.service.runtime;
        let init = Init::parse(runtime, &request.record()?, request.version, &self.principal)?;
        // Two streams of a scan with one number would be given the same pieces.
        let name = init.substream.as_deref().filter(|_| matches!(init.role, Role::Input(_)));
        let substream = name.map_or_else(mint_substream, substream_named);
        let any_id = || init.execution.unwrap_or_else(ExecutionId::random);
        let no_columns = || Arc::new(Schema::empty());
        let (mut streams, mut logs) = (None, Vec::new());
        let (id, schema, checkpoint) = match &init.role {
            Role::Exchange(input) => {
                let turned = runtime.turn(init.call.clone(), input.clone(), None, Vec::new()).await?;
                (any_id(), turned.schema, turned.checkpoint)
            }
            Role::Scan | Role::Input(_) => {
                let execution = match init.execution {
                    Some(id) => self.stored(&init, id).await?,
                    None => runtime.open(init.call.clone()).await?,
                };
                streams = matches!(init.role, Role::Scan).then(|| execution.max_workers());
                let turned = execution.turn(substream, input_of(&init), None, Vec::new()).await?;
                (execution.id(), turned.schema, turned.checkpoint)
            }
            Role::Finalize => {
                let recorded = self.stored(&init, init.joined()?).await?.finalize_turns().await?;
                logs.extend(recorded.reply.into_iter().flat_map(|reply| reply.logs));
                (init.joined()?, recorded.schema, None)
            }
            Role::Sink(input) => (self.fan_out(&init, input).await?.id(), no_columns(), None),
            Role::Drain => {
                let fan_out = self.service.executions.fan_out(&self.principal, init.joined()?)?;
                (fan_out.id(), fan_out.start_reading().await?, None)
            }
            Role::Nothing => (any_id(), no_columns(), None),
        };
        init.check_schema(&schema)?;

        let mut out = Vec::new();
        StreamWriter::whole(&init.header(id, streams)?, &[], &mut out)?;
        let mut writer = StreamWriter::start(&schema, &mut out)?;
        writer.logs(&logs, &mut out)?;
        if !matches!(init.role, Role::Sink(_) | Role::Nothing) {
            let (stream, request_bytes) = (random()?, request.params.required(Record::get, "request")?);
            let call = self.service.sealer.seal(
                &CallToken { stream, version: request.version, init: request_bytes },
                &self.principal,
            )?;
            let validators = keys::validators(frame)
                .map(|validators| (validators.if_none_match, validators.if_modified_since));
            let cursor = Cursor {
                stream,
                made: SystemTime::now(),
                execution: *id.as_bytes(),
                substream,
                turns: 0,
                checkpoint,
                validators,
            };
            writer.signal(vec![(CALL_KEY.into(), call), self.cursor_key(&cursor)?], &mut out)?;
        }
        writer.end(&mut out);
        Ok(out)
    }

    pub(super) async fn continue_stream(&self, frame: &Frame) -> Result<Vec<u8>> {
        let (runtime, sealer) = (&self.service.runtime, &self.service.sealer);
        let cursor: Cursor = sealer.open(frame.get(CURSOR_KEY), &self.principal)?;
        sealer.check_fresh(cursor.made)?;
        let call = self.open_call(cursor.stream, frame.get(CALL_KEY))?;
        let init = &call.init;
        let (id, from) = (ExecutionId::from_bytes(cursor.execution), cursor.checkpoint.as_ref());
        let execution = || call.execution.get_or_try_init(|| self.stored(init, id));
        let nothing = || (Arc::new(Schema::empty()), None, None);

        let (schema, reply, checkpoint) = match (&init.role, keys::is_cancel(frame)) {
            (Role::Scan, true) => {
                parts(execution().await?.turn(cursor.substream, None, from, vec![Input::End]).await?)
            }
            (Role::Input(_), true) => {
                execution().await?.fail_turn(cursor.substream, from).await?;
                nothing()
            }
            (_, true) => nothing(),
            (Role::Exchange(input), _) => {
                parts(runtime.turn(init.call.clone(), input.clone(), from, keys::input(frame)?).await?)
            }
            (Role::Input(input), _) => {
                let (execution, inputs) = (execution().await?, keys::input(frame));
                if inputs.is_err() {
                    execution.fail_turn(cursor.substream, from).await?;
                }
                parts(execution.turn(cursor.substream, Some(input.clone()), from, inputs?).await?)
            }
            (Role::Scan, _) => {
                let validators = cursor.validators.and_then(|(etag, since)| Validators::new(etag, since));
                let inputs =
                    validators.map(Input::Validators).into_iter().chain(keys::tick(frame)?).collect();
                parts(execution().await?.turn(cursor.substream, None, from, inputs).await?)
            }
            (Role::Finalize, _) => {
                let page = execution().await?.result_page(cursor.turns).await?;
                (page.schema, page.reply, None)
            }
            _ => {
                let (schema, reply) =
                    self.service.executions.fan_out(&self.principal, id)?.read(cursor.turns).await?;
                (schema, reply, None)
            }
        };
        // A slow turn must not make the next one bind again.
        self.service.recent_calls.keep(cursor.stream, call.clone());
        init.check_schema(&schema).or_else(|error| if reply.is_some() { Err(error) } else { Ok(()) })?;
        let goes_on = checkpoint.is_some()
            || reply.as_ref().is_some_and(|reply| reply.is_final && reply.batch.num_rows() > 0);
        let next = Cursor {
            made: SystemTime::now(),
            turns: cursor.turns + 1,
            checkpoint,
            validators: None,
            ..cursor
        };
        let next = goes_on.then(|| self.cursor_key(&next)).transpose()?;
        write_turn(&schema, reply, next.into_iter().collect(), input_of(init).is_some())
    }

    /// The stream's id comes from a cursor that was opened for this principal.
    fn open_call(&self, stream: StreamId, token: Option<&str>) -> Result<Arc<OpenCall>> {
        let service = &self.service;
        if let Some(call) = service.recent_calls.get(stream, token) {
            return Ok(call);
        }
        let sealed: CallToken = service.sealer.open(token, &self.principal)?;
        if sealed.stream != stream {
            return Err(invalid_cursor("belongs to another call"));
        }
        let request = Record::decode(&sealed.init, service.max_message_bytes)?;
        let init = Init::parse(&service.runtime, &request, sealed.version, &self.principal)?;
        let call = Arc::new(OpenCall {
            token: token.unwrap_or_default().into(),
            init,
            execution: Default::default(),
        });
        service.recent_calls.keep(stream, call.clone());
        Ok(call)
    }

    async fn stored(&self, init: &Init, id: ExecutionId) -> Result<Execution> {
        Ok(self
            .service
            .runtime
            .execution(id, &self.principal)
            .await?
            .with_secrets(init.call.secrets().to_vec()))
    }

    fn cursor_key(&self, cursor: &Cursor) -> Result<(String, String)> {
        Ok((CURSOR_KEY.into(), self.service.sealer.seal(cursor, &self.principal)?))
    }
}

fn input_of(init: &Init) -> Option<SchemaRef> {
    match &init.role {
        Role::Exchange(input) | Role::Input(input) => Some(input.clone()),
        _ => None,
    }
}

fn parts(turned: Turned) -> (SchemaRef, Option<Reply>, Option<Checkpoint>) {
    (turned.schema, turned.reply, turned.checkpoint)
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
