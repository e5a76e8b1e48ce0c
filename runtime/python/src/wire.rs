//! The messages between the runtime and a worker, on a private socket. Each request has one reply.
//!
//! A message is three lengths of 8 bytes, and then those parts: a head in JSON, a blob, and data. The blob is a
//! pickled state, and the data an Arrow IPC stream, unless the [`Op`] says otherwise.

use std::collections::BTreeMap;
use std::io;

use anabranch_core::{Error, ErrorKind, Reservation, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::socket::Socket;

/// Changes whenever the messages do.
pub(crate) const VERSION: u32 = 3;

/// A reply of up to this size is not worth counting against the memory budget.
const UNCOUNTED_BYTES: usize = 1 << 20;

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(crate) enum Op {
    Load {
        version: u32,
        sources: Vec<String>,
    },
    SetUp {
        function: usize,
    },
    /// The blob is a row with the options and the principal. The reply describes schemas.
    Attach {
        catalog: usize,
    },
    /// Only what every request may carry.
    Forget,
    /// The blob is a row of constants, and the data the input's schema. The reply has the output's.
    Bind {
        function: usize,
    },
    Process,
    Resume,
    Snapshot,
    /// The data is a row of predicates, if the function takes them. The reply is a column of pieces.
    Plan,
    /// The data is another pickled state.
    Merge,
    Finish,
    /// The blob is a column with the states of each group, and the data's last column says whose each row is.
    Update,
    Values,
}

#[derive(Serialize)]
pub(crate) struct Request {
    #[serde(flatten)]
    pub(crate) op: Op,
    /// The numbers under which the worker keeps the call's binding, and its state.
    pub(crate) binding: u64,
    pub(crate) state: u64,
    /// Whether the worker has the state, which is otherwise in the blob.
    pub(crate) is_kept: bool,
    /// Whether the other rows are still to be answered after one has failed.
    pub(crate) goes_on: bool,
    /// What the worker need keep no longer.
    pub(crate) forget: Vec<u64>,
    #[serde(skip)]
    pub(crate) blob: Bytes,
    #[serde(skip)]
    pub(crate) data: Bytes,
}

impl Request {
    pub(crate) fn new(op: Op) -> Self {
        let (binding, state, is_kept, goes_on, forget, blob, data) = Default::default();
        Self { op, binding, state, is_kept, goes_on, forget, blob, data }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Reply {
    /// A reason and a message.
    failure: Option<(String, String)>,
    /// The place of each row that failed alone, with the same.
    pub(crate) failed_rows: Vec<(usize, String, String)>,
    pub(crate) more: bool,
    /// Whether the data's last column has the parent rows.
    pub(crate) has_parents: bool,
    pub(crate) kept: Option<Kept>,
    /// With the levels of Python's `logging`.
    pub(crate) logs: Vec<(i64, String)>,
    /// Functions and catalogs, or schemas. The data is then the row of their types and values.
    pub(crate) described: serde_json::Value,
    /// Of the user's own files that the worker has loaded.
    pub(crate) checksums: BTreeMap<String, u32>,
    #[serde(skip)]
    pub(crate) blob: Bytes,
    #[serde(skip)]
    pub(crate) data: Bytes,
    #[serde(skip)]
    _memory: Option<Reservation>,
}

/// What a worker keeps after a call.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kept {
    /// A state that is too large to send with each call.
    State,
    /// A generator, which its snapshot gives back only by running it again.
    Cursor,
}

impl Reply {
    pub(crate) fn stream(&self) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        anabranch_ipc::read_stream(&self.data, usize::MAX).map_err(invalid_output)
    }

    pub(crate) fn batch(&self) -> Result<RecordBatch> {
        self.stream()?.1.pop().ok_or_else(|| invalid_output("a Python worker sent no batch"))
    }
}

pub(crate) fn invalid_output(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, "invalid_output", why)
}

pub(crate) fn encode(batch: &RecordBatch) -> Result<Bytes> {
    anabranch_ipc::write_stream(batch.schema_ref(), [batch]).map(Bytes::from).map_err(Error::failed)
}

/// Counts a large reply, before it is read.
pub(crate) type Reserve = Box<dyn Fn(usize) -> Result<Reservation> + Send + Sync>;

/// The outer error is the socket's, and leaves it unusable.
pub(crate) async fn exchange(
    socket: &mut Socket,
    request: Request,
    reserve: Option<Reserve>,
) -> io::Result<Result<Reply>> {
    let head = serde_json::to_vec(&request)?;
    let mut lengths =
        [head.len(), request.blob.len(), request.data.len()].map(|len| (len as u64).to_le_bytes());
    socket
        .send(Buf::chain(lengths.as_flattened(), &head[..]).chain(request.blob).chain(request.data))
        .await?;

    socket.read_exact(lengths.as_flattened_mut()).await?;
    let [head, blob, data] = lengths.map(|len| u64::from_le_bytes(len) as usize);
    let total = head.saturating_add(blob).saturating_add(data);
    // Decoding makes a second copy.
    let counted = reserve.filter(|_| total > UNCOUNTED_BYTES).map(|reserve| reserve(total.saturating_mul(2)));
    let _memory = match counted.transpose() {
        Ok(memory) => memory,
        Err(refusal) => {
            for start in (0..total).step_by(UNCOUNTED_BYTES) {
                read(socket, UNCOUNTED_BYTES.min(total - start)).await?;
            }
            return Ok(Err(refusal));
        }
    };
    let mut reply: Reply = serde_json::from_slice(&read(socket, head).await?)?;
    (reply.blob, reply.data) = (read(socket, blob).await?, read(socket, data).await?);
    Ok(match reply.failure.take() {
        None => Ok(Reply { _memory, ..reply }),
        Some((reason, message)) => Err(failure(&reason, message)),
    })
}

pub(crate) fn failure(reason: &str, message: String) -> Error {
    match reason {
        "handler_unavailable" => Error::transient(message),
        "invalid_input" | "missing_filter" => Error::new(ErrorKind::InvalidArgument, reason, message),
        _ => Error::new(ErrorKind::Internal, reason, message),
    }
}

async fn read(socket: &mut Socket, len: usize) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len)?;
    bytes.resize(len, 0);
    socket.read_exact(&mut bytes).await.map(|()| bytes.into())
}
