//! The baseline as a careful user would tune it: with Anabranch's windows, frames, socket options and allocator.

mod echo;
mod stir;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = tonic::transport::Server::builder()
        .initial_stream_window_size(i32::MAX as u32 / 1088)
        .initial_connection_window_size(i32::MAX as u32)
        .max_frame_size(4 << 20);
    echo::serve(server, anabranch_net::send_at_once).await
}
