//! An echo in lock-step from each server's own client, which has its defaults and encodes every batch.

use anabranch::Call;
use anabranch::flight::Client;
use anyhow::{Result, ensure};
use arrow::array::RecordBatch;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::{FlightClient, FlightDescriptor};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};

use crate::flight::{expect, with_client};
use crate::load::Load;
use crate::measure::{Observed, Work};
use crate::server::Server;

type Batches = ReceiverStream<RecordBatch>;

pub fn ours(load: Load) -> Result<Work> {
    let schema = load.batch()?.schema();
    let connect = async |server: &Server| Ok(Client::connect(format!("grpc://{}", server.address())).await?);
    with_client(Server::in_memory()?, connect, async move |client: &mut Client, _| {
        echo(load, |batches| {
            let (client, schema) = (client.clone(), schema.clone());
            async move { Ok(client.call(Call::new("echo"), schema, batches.map(Ok)).await?) }
        })
        .await
    })
}

pub fn stock(load: Load) -> Result<Work> {
    let connect = async |server: &Server| {
        Ok(Endpoint::from_shared(format!("http://{}", server.address()))?.connect().await?)
    };
    with_client(Server::stock()?, connect, async move |channel: &mut Channel, _| {
        echo(load, |batches| {
            let path = FlightDescriptor::new_path(vec!["echo".into()]);
            let encoder = FlightDataEncoderBuilder::new().with_flight_descriptor(Some(path));
            let mut client = FlightClient::new(channel.clone());
            async move { Ok(client.do_exchange(encoder.build(batches.map(Ok))).await?) }
        })
        .await
    })
}

async fn echo<F, S, E>(load: Load, open: impl Fn(Batches) -> F) -> Result<Observed>
where
    F: Future<Output = Result<S>> + Send + 'static,
    S: Stream<Item = Result<RecordBatch, E>> + Send + Unpin,
    anyhow::Error: From<E>,
{
    let (batch, mut tasks) = (load.batch()?, JoinSet::new());
    for _ in 0..load.substreams {
        let (requests, queue) = mpsc::channel(1);
        let (batch, opening) = (batch.clone(), open(queue.into()));
        tasks.spawn(async move {
            // The stock encoder sends nothing before its first batch.
            requests.send(batch.clone()).await?;
            let mut replies = opening.await?;
            for _ in 1..load.batches_each {
                expect(&batch, &mut replies).await?;
                requests.send(batch.clone()).await?;
            }
            drop(requests);
            expect(&batch, &mut replies).await?;
            ensure!(replies.try_next().await?.is_none(), "more came back than was sent");
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>().map(|()| Observed::default())
}
