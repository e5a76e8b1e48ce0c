//! A baseline with no framing and no Arrow: the same bytes through a loopback socket.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use anyhow::{Result, anyhow, ensure};

use crate::load::Load;
use crate::measure::{Observed, Work};
use crate::server::Server;

/// One thread writes while another reads and compares, so only the sockets' buffers limit what is in flight.
pub fn echo(load: Load) -> Result<Work> {
    let sent: Vec<u8> = (0..=250).cycle().take(load.batch_bytes()?).collect();
    let server = Server::raw_tcp(sent.len())?;
    let socket = TcpStream::connect(server.address())?;
    socket.set_nodelay(true)?;
    let mut received = vec![0; sent.len()];
    Ok(Box::new(move || {
        server.timing(|| {
            thread::scope(|scope| {
                let writer = scope.spawn(|| (0..load.batches()).try_for_each(|_| (&socket).write_all(&sent)));
                let mut all_equal = true;
                for _ in 0..load.batches() {
                    (&socket).read_exact(&mut received)?;
                    all_equal &= received == sent;
                }
                writer.join().map_err(|_| anyhow!("the writer panicked"))??;
                ensure!(all_equal, "the echo of {} differs from what was sent", server.address());
                Ok(Observed::default())
            })
        })
    }))
}
