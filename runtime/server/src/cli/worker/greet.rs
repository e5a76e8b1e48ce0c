//! The shared worker's side of a relay's connection.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWriteExt, Join, ReadBuf, join};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

/// `None` if the relay has left.
pub(super) async fn greet(mut socket: UnixStream) -> Option<Join<Requests, OwnedWriteHalf>> {
    socket.write_u8(0).await.ok()?;
    let (requests, replies) = socket.into_split();
    Some(join(Requests(requests), replies))
}

/// Ends in an error unless the relay said goodbye with a half-close. A relay that was killed may have held a reply,
/// and DuckDB then sends that request again.
pub(super) struct Requests(OwnedReadHalf);

impl AsyncRead for Requests {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        if buffer.filled().len() == filled
            && let Err(error) = self.0.as_ref().try_write(&[])
            && error.kind() == ErrorKind::BrokenPipe
        {
            return Poll::Ready(Err(error));
        }
        Poll::Ready(Ok(()))
    }
}
