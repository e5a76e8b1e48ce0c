//! Connections for every front end: listeners, TLS, the accept loop, principals, and the strand that a connection runs on.

mod accept;
mod http;
mod listener;
mod lobby;
mod paced;
mod principal;
mod strand;
mod tcp;
pub mod tls;

pub use self::http::{serve_http, until_closed};
pub use accept::{accepted, serve_each};
pub use listener::{Io, Listener, Socket, sockets};
pub use lobby::{Lobby, PATIENCE, Stranger};
pub use principal::{Authenticate, Peer, calls, principal, stranger};
pub use strand::on_strand;
pub use tcp::send_at_once;
pub use tls::ServerTls;
