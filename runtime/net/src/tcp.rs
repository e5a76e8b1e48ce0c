//! The options of a TCP connection, at either end.

use std::io;

use tokio::net::TcpStream;

/// Makes `socket` send each write at once, and unpaced if its peer is on this machine.
///
/// Where the kernel's congestion control is BBR, it sets a timer for each packet. Loopback has no queue that this would
/// protect, and the timers take a quarter of an echo's CPU.
pub fn send_at_once(socket: &TcpStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if socket.peer_addr()?.ip().to_canonical().is_loopback() {
        // A sandbox may refuse, which costs only time.
        let _ = socket2::SockRef::from(socket).set_tcp_congestion(b"reno");
    }
    socket.set_nodelay(true)
}

/// While it is on, the socket keeps back a last packet that is not full. Other systems have no such option.
pub(crate) fn set_cork(socket: &std::net::TcpStream, is_on: bool) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(socket).set_tcp_cork(is_on)?;
    #[cfg(not(target_os = "linux"))]
    let _ = (socket, is_on);
    Ok(())
}
