//! A Unix socket that only this user can open, and whose file goes when it closes.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anabranch_net::{accepted, serve_each};
use anabranch_vgi::VgiService;
use anyhow::{Context, bail, ensure};
use futures::Stream;
use tokio::net::{UnixListener, UnixSocket, UnixStream};
use tokio_util::sync::CancellationToken;

const BACKLOG: u32 = 1024;

pub(super) struct SocketFile {
    listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    pub(super) async fn bind(path: &Path) -> anyhow::Result<Self> {
        let bound = async {
            remove_if_stale(path).await?;
            let socket = UnixSocket::new_stream()?;
            socket.bind(path)?;
            // Nobody can connect before `listen`, so the socket is never open to others.
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            anyhow::Ok(Self { listener: socket.listen(BACKLOG)?, path: path.into(), inode: inode(path)? })
        };
        bound.await.with_context(|| format!("cannot listen on {}", path.display()))
    }

    pub(super) fn connections(self) -> impl Stream<Item = UnixStream> {
        accepted(move |cx| self.listener.poll_accept(cx))
    }
}

/// Serves VGI on these connections, as [`serve_each`] does.
pub(super) async fn serve_vgi(
    vgi: &VgiService,
    sockets: impl Stream<Item = UnixStream>,
    idle_timeout: Option<Duration>,
    shutdown: impl Future<Output = ()>,
) {
    let serve = |socket, draining: CancellationToken| {
        let vgi = vgi.clone();
        async move { vgi.serve_unix_connection(socket, draining.cancelled()).await }
    };
    serve_each(sockets, serve, idle_timeout, shutdown).await;
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // If somebody removed our file, the path may be another process's by now.
        if inode(&self.path).is_ok_and(|inode| inode == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn inode(path: &Path) -> io::Result<u64> {
    Ok(fs::symlink_metadata(path)?.ino())
}

/// Removes the socket that a killed process left, and nothing else.
async fn remove_if_stale(path: &Path) -> anyhow::Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    ensure!(found.file_type().is_socket(), "a file that is no socket is in the way");
    match UnixStream::connect(path).await {
        Ok(_) => bail!("another process is listening there"),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).context("a socket that may be in use is in the way"),
    }
}
