//! Connections for every front end: listeners, TLS, the accept loop, principals, and the strand that a connection runs on.

mod accept;
mod listener;
mod principal;
mod strand;
pub mod tls;

pub use accept::{accepted, serve_each};
pub use listener::{Io, Listener, Socket, sockets};
pub use principal::{Authenticate, Peer, principal};
pub use strand::on_strand;
pub use tls::ServerTls;
