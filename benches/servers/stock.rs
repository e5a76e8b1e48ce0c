//! The baseline: arrow-flight with tonic's defaults, and the system's allocator.

mod echo;
mod stir;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    echo::serve(tonic::transport::Server::builder(), |_| Ok(())).await
}
