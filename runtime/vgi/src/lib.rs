//! Anabranch's VGI front end: DuckDB's `vgi` extension and vgi-python's client call a runtime through it.
//!
//! One [`VgiService`] answers protocols 2.0, 2.1 and 2.2, each request in its own version, on any byte stream
//! and over HTTP. It is an independent implementation, and shares no code with Query.Farm's.
//!
//! ```no_run
//! # mod anabranch { pub use anabranch_vgi as vgi; }
//! # async fn serve(runtime: anabranch_core::Runtime) -> Result<(), Box<dyn std::error::Error>> {
//! let service = anabranch::vgi::VgiService::builder(runtime).catalog("demo").build()?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8816").await?;
//! service.serve_tcp(listener, std::future::pending()).await;
//! # Ok(()) }
//! ```

mod aggregate;
mod bind;
mod catalog;
mod connection;
mod http;
mod init;
mod listen;
mod processes;
mod relay;
mod row_settings;
mod service;
mod stream;
mod unary;
mod wire;

pub use axum;
#[doc(hidden)]
pub use relay::Relay;
pub use service::{VgiService, VgiServiceBuilder};
