//! Anabranch over Arrow Flight: the service, and a Rust client.
//!
//! [`FlightService`] puts a [`Runtime`](anabranch_core::Runtime) on the network, with [`serve`] or on a tonic
//! server of your own. [`Client`] calls it much as you would call the runtime itself. `docs/protocol.md`
//! describes what passes between them, and `docs/engines.md` the dialects of Airport, RisingWave and Databend.
//!
//! ```
//! # mod anabranch { pub use anabranch_core::*; pub use anabranch_flight as flight; }
//! use anabranch::Runtime;
//! use anabranch::flight::{Client, FlightService, serve};
//! use tokio::net::TcpListener;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let service = FlightService::new(Runtime::builder().build()?);
//! let listener = TcpListener::bind("127.0.0.1:0").await?;
//! let url = format!("grpc://{}", listener.local_addr()?);
//!
//! // This server shuts down once the client has had its answer.
//! let shutdown = async {
//!     let client = Client::connect(&url).await.unwrap();
//!     assert!(client.functions().await.unwrap().is_empty());
//! };
//! serve(listener, service, shutdown).await?;
//! # Ok(()) }
//! ```

mod activity;
mod airport;
mod cache;
mod call;
mod catalog;
mod client;
mod functions;
mod jobs;
mod log;
mod native;
mod service;
mod udf;
mod wire;

pub use activity::OpenSubstream;
#[doc(inline)]
pub use anabranch_net::{Listener, Peer, ServerTls};
pub use client::{Client, ClientBuilder, Execution, FunctionInfo, ParamInfo, Replies, Reply};
pub use service::{FlightService, serve};
pub use tonic;
