//! The socket to a worker.
//!
//! A reply that comes within a millisecond is waited for in place, as a quick handler in Rust runs in place. Going
//! through tokio's driver would wake two more threads, which takes several times as long as such a call does. So the
//! socket is known to the driver only while a slow reply is awaited.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use bytes::Buf;
use nix::poll::{PollFd, PollFlags, poll};
use tokio::io::Interest;

const QUICK_MILLISECONDS: u8 = 1;

pub(crate) struct Socket {
    stream: BufReader<UnixStream>,
    /// Whether the last reply was quick, as the next is then likely to be.
    is_quick: bool,
}

impl Socket {
    pub(crate) fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream: BufReader::with_capacity(64 << 10, stream), is_quick: false })
    }

    /// Sends a request, and waits for its reply to begin.
    pub(crate) async fn send(&mut self, mut message: impl Buf) -> io::Result<()> {
        while message.has_remaining() {
            let mut parts = [io::IoSlice::new(&[]); 4];
            let count = message.chunks_vectored(&mut parts);
            match self.stream.get_ref().write_vectored(&parts[..count]) {
                Ok(written) => message.advance(written),
                Err(error) => self.wait(error, Interest::WRITABLE).await?,
            }
        }
        let (sent, mut reply) =
            (Instant::now(), [PollFd::new(self.stream.get_ref().as_fd(), PollFlags::POLLIN)]);
        if !(self.is_quick && poll(&mut reply, QUICK_MILLISECONDS) == Ok(1)) {
            self.wait(ErrorKind::WouldBlock.into(), Interest::READABLE).await?;
        }
        self.is_quick = sent.elapsed() < Duration::from_millis(QUICK_MILLISECONDS.into());
        Ok(())
    }

    pub(crate) async fn read_exact(&mut self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.stream.read(buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(read) => buffer = &mut buffer[read..],
                Err(error) => self.wait(error, Interest::READABLE).await?,
            }
        }
        Ok(())
    }

    async fn wait(&self, error: io::Error, interest: Interest) -> io::Result<()> {
        match error.kind() {
            ErrorKind::WouldBlock => tokio::net::UnixStream::from_std(self.stream.get_ref().try_clone()?)?
                .ready(interest)
                .await
                .map(drop),
            ErrorKind::Interrupted => Ok(()),
            _ => Err(error),
        }
    }
}
