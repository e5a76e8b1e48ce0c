//! A socket that keeps a connection with many calls from reading far ahead of their answers.
//!
//! h2 reads for as long as there is input. Under a wide fan-out that is megabytes, which leave the cache before they are
//! answered, so this makes it pause. It then also leaves tokio's reactor until it has to wait, or each packet that arrives
//! meanwhile would wake an idle thread for nothing. That is why one task must do both the reading and the writing.
//!
//! h2 also writes each answer by itself, and its end makes a small packet. So while answers flow, the socket is corked.

use std::io::{self, IoSlice, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::task::TaskTracker;

use crate::tcp::set_cork;

/// What fewer calls have in flight fits the cache, and pauses would only slow them.
const WIDE: usize = 16;

const BYTES_BETWEEN_PAUSES: usize = 128 << 10;

/// The largest packet. If less is written between two pauses, what a cork keeps back might wait for long.
const CORKS_FROM: usize = 64 << 10;

pub(crate) struct Paced {
    state: State,
    calls: TaskTracker,
    /// Since the last pause or wait.
    read: usize,
    /// Since the last pause.
    written: usize,
    /// Only while it is busy.
    is_corked: bool,
}

enum State {
    Watched(TcpStream),
    /// Nothing has to wake its task, which reads on until the next pause wakes it, or until it has to wait.
    Busy(std::net::TcpStream),
    /// It was closed as it failed to go from one to the other.
    Lost,
}

impl Paced {
    pub(crate) fn new(socket: TcpStream, calls: TaskTracker) -> Self {
        Self { state: State::Watched(socket), calls, read: 0, written: 0, is_corked: false }
    }

    /// What `work` gives, if the socket is busy and that does not have to wait.
    fn at_once<T>(&self, work: impl FnOnce(&std::net::TcpStream) -> io::Result<T>) -> Option<io::Result<T>> {
        let State::Busy(socket) = &self.state else { return None };
        Some(work(socket))
            .filter(|done| !done.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock))
    }

    fn cork(&mut self, is_on: bool) -> io::Result<()> {
        if let State::Busy(socket) = &self.state
            && self.is_corked != is_on
        {
            set_cork(socket, is_on)?;
            self.is_corked = is_on;
        }
        Ok(())
    }

    fn watched(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.cork(false)?;
        self.state = match std::mem::replace(&mut self.state, State::Lost) {
            State::Busy(socket) => State::Watched(TcpStream::from_std(socket)?),
            other => other,
        };
        match &mut self.state {
            State::Watched(socket) => Ok(Pin::new(socket)),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    fn pause(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.state = match std::mem::replace(&mut self.state, State::Lost) {
            State::Watched(socket) => State::Busy(socket.into_std()?),
            other => other,
        };
        let answers_flow = std::mem::take(&mut self.written) >= CORKS_FROM;
        self.cork(answers_flow)?;
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (before, read) = (buffer.filled().len(), std::mem::take(&mut self.read));
        if self.calls.len() <= WIDE {
            // With no more pauses to come, a busy socket would stay corked, and never let its task yield.
            self.watched()?;
        } else if read >= BYTES_BETWEEN_PAUSES {
            return self.pause(cx);
        }
        // The standard library reads only into memory that has been cleared, and a frame's buffer can be large.
        let most = buffer.remaining().min(BYTES_BETWEEN_PAUSES);
        match self.at_once(|mut socket| socket.read(buffer.initialize_unfilled_to(most))) {
            Some(count) => buffer.advance(count?),
            None => ready!(self.watched()?.poll_read(cx, buffer))?,
        }
        self.read = read.saturating_add(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Paced {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = match self.at_once(|mut socket| socket.write_vectored(parts)) {
            Some(written) => written?,
            None => ready!(self.watched()?.poll_write_vectored(cx, parts))?,
        };
        self.written = self.written.saturating_add(written);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// It leaves the cork in, because h2 flushes after every answer.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watched()?.poll_shutdown(cx)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use futures::FutureExt;
    use socket2::SockRef;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    fn is_corked(paced: &Paced) -> bool {
        match &paced.state {
            State::Watched(socket) => SockRef::from(socket).tcp_cork().unwrap(),
            State::Busy(socket) => SockRef::from(socket).tcp_cork().unwrap(),
            State::Lost => unreachable!(),
        }
    }

    #[tokio::test]
    async fn a_socket_is_corked_only_while_it_is_wide_and_answers_flow_and_input_is_there() {
        let (listener, calls) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), TaskTracker::new());
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut open = vec![calls.token(); WIDE + 1];
        let mut paced = Paced::new(listener.accept().await.unwrap().0, calls);
        for (written, corks) in [(CORKS_FROM, true), (100, false), (CORKS_FROM, true)] {
            paced.write_all(&vec![0; written]).await.unwrap();
            paced.read = BYTES_BETWEEN_PAUSES;
            assert!(paced.read_u8().now_or_never().is_none());
            assert_eq!(is_corked(&paced), corks);
        }
        assert!(paced.read_u8().now_or_never().is_none());
        assert!(matches!(paced.state, State::Watched(_)) && !is_corked(&paced));

        (paced.read, paced.written) = (BYTES_BETWEEN_PAUSES, CORKS_FROM);
        assert!(paced.read_u8().now_or_never().is_none() && is_corked(&paced));
        open.pop();
        peer.write_u8(7).await.unwrap();
        assert_eq!((paced.read_u8().await.unwrap(), is_corked(&paced)), (7, false));
    }
}
