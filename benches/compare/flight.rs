//! Loads on a Flight server. Every server gets the same client: arrow-flight's, on one thread,
//! with large windows and frames.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use arrow::array::RecordBatch;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::utils::batches_to_flight_data;
use arrow_flight::{Action, FlightData, FlightDescriptor, Ticket};
use futures::future::try_join_all;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Streaming};

use crate::load::Load;
use crate::measure::{Observed, Work};
use crate::server::Server;
use crate::stir::stir;

/// A round that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(120);

pub type Start = fn() -> anyhow::Result<Server>;

/// Each substream is one call of `echo`, whose every value is compared with what was sent.
pub fn echo(server: Server, load: Load) -> anyhow::Result<Work> {
    against(server, load, async |client, _| client.echo_on_each_substream().await)
}

/// The same with `stir`, whose every value is compared with this process's own.
pub fn stirred(server: Server, load: Load) -> anyhow::Result<Work> {
    let answer = stir(&load.batch()?)?;
    against(server, load, async move |client, _| {
        Client { function: "stir", answer: answer.clone(), ..client.clone() }.echo_on_each_substream().await
    })
}

/// Whole fan-outs of `partial_sum`: open, a commit for each substream, finalize and release.
pub fn sum(server: Server, load: Load, fan_outs: usize) -> anyhow::Result<Work> {
    against(server, load, async move |client, _| {
        for _ in 0..fan_outs {
            client.sum().await?;
        }
        Ok(Observed::default())
    })
}

/// What a server gains in memory from exchanges that have each echoed a batch, and are still open.
///
/// An allocator keeps what an earlier round freed, so each round that measures memory starts a new server.
pub fn idle_memory(start: Start, load: Load) -> Work {
    Box::new(move || against(start()?, load, async |client, server| client.open_and_idle(server).await)?())
}

pub fn peak_memory(start: Start, load: Load) -> Work {
    Box::new(move || {
        against(start()?, load, async |client, server| {
            let observed = client.echo_on_each_substream().await?;
            Ok(Observed { memory_bytes: server.peak_resident_bytes()?, ..observed })
        })?()
    })
}

fn against(
    server: Server,
    load: Load,
    round: impl AsyncFn(&mut Client, &Server) -> anyhow::Result<Observed> + 'static,
) -> anyhow::Result<Work> {
    with_client(server, async |server| Client::connect(server, load).await, round)
}

/// Connects once, and has that client make each round.
pub fn with_client<C: 'static>(
    server: Server,
    connect: impl AsyncFnOnce(&Server) -> anyhow::Result<C>,
    round: impl AsyncFn(&mut C, &Server) -> anyhow::Result<Observed> + 'static,
) -> anyhow::Result<Work> {
    let thread = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut client = thread.block_on(connect(&server))?;
    Ok(Box::new(move || {
        let round = async { tokio::time::timeout(PATIENCE, round(&mut client, &server)).await };
        server.timing(|| {
            thread.block_on(round).with_context(|| format!("{} does not answer", server.address()))?
        })
    }))
}

#[derive(Clone)]
struct Client {
    /// The one of the `connections` that it uses.
    flight: FlightServiceClient<Channel>,
    connections: Arc<[FlightServiceClient<Channel>]>,
    load: Load,
    function: &'static str,
    /// What that makes of the batch.
    answer: RecordBatch,
    schema_message: FlightData,
    /// Encoded once, to leave more of the machine to the server.
    batch_message: FlightData,
}

impl Client {
    async fn connect(server: &Server, load: Load) -> anyhow::Result<Self> {
        let endpoint = Endpoint::from_shared(format!("http://{}", server.address()))?
            .initial_stream_window_size(16 << 20)
            .initial_connection_window_size(1 << 30)
            .max_frame_size(4 << 20);
        let channels = try_join_all((0..load.connections).map(|_| endpoint.connect())).await?;
        let connections: Arc<[_]> = channels.into_iter().map(FlightServiceClient::new).collect();
        let (flight, answer) = (connections[0].clone(), load.batch()?);
        let messages = batches_to_flight_data(&answer.schema(), [&answer])?;
        let [schema_message, batch_message] = messages.try_into().ok().context("expected two messages")?;
        Ok(Self { flight, connections, load, function: "echo", answer, schema_message, batch_message })
    }

    fn path(&self) -> FlightDescriptor {
        FlightDescriptor::new_path(vec![self.function.into()])
    }

    async fn each_substream<T, F>(&self, run: impl Fn(Self, usize) -> F) -> anyhow::Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = anyhow::Result<T>> + Send + 'static,
    {
        let clients =
            self.connections.iter().cycle().map(|flight| Self { flight: flight.clone(), ..self.clone() });
        let tasks: JoinSet<_> =
            (0..self.load.substreams).zip(clients).map(|(id, client)| run(client, id)).collect();
        tasks.join_all().await.into_iter().collect()
    }

    async fn echo_on_each_substream(&self) -> anyhow::Result<Observed> {
        let round_trips = self.each_substream(|client, _| client.echo()).await?.concat();
        Ok(Observed { round_trips, ..Observed::default() })
    }

    /// Gives the round trip of each batch.
    async fn echo(mut self) -> anyhow::Result<Vec<Duration>> {
        let (requests, mut replies) = self.exchange(self.path()).await?;
        let Load { batches_each, in_flight, .. } = self.load;
        let (mut sent, mut round_trips) = (Vec::<Instant>::new(), Vec::new());
        for nth in 0..batches_each + in_flight {
            if nth >= in_flight {
                expect(&self.answer, &mut replies).await?;
                round_trips.push(sent[nth - in_flight].elapsed());
            }
            if nth < batches_each {
                sent.push(Instant::now());
                requests.send(self.batch_message.clone()).await?;
            }
        }
        drop(requests);
        ensure!(replies.try_next().await?.is_none(), "more came back than was sent");
        Ok(round_trips)
    }

    async fn open_and_idle(&mut self, server: &Server) -> anyhow::Result<Observed> {
        self.clone().echo().await?;
        let (before, mut open) = (server.resident_bytes()?, Vec::new());
        for _ in 0..self.load.substreams {
            let (requests, mut replies) = self.exchange(self.path()).await?;
            requests.send(self.batch_message.clone()).await?;
            expect(&self.answer, &mut replies).await?;
            open.push((requests, replies));
        }
        Ok(Observed { memory_bytes: server.resident_bytes()? - before, ..Observed::default() })
    }

    async fn sum(&mut self) -> anyhow::Result<()> {
        let opened = self.act("open", json!({"function": "partial_sum"})).await?;
        let execution = &opened["execution_id"];
        let substream = |id| json!({"substream": {"execution_id": execution, "id": id}});
        self.each_substream(|client, id| client.commit(substream(id))).await?;

        let finalize = json!({"finalize": {"execution_id": execution, "substreams": self.load.substreams}});
        let result = self.flight.do_get(Ticket::new(finalize.to_string())).await?;
        self.load.check_result(&decode(result).try_collect::<Vec<_>>().await?)?;
        self.act("release", json!({"execution_id": execution})).await.map(drop)
    }

    async fn commit(mut self, substream: Value) -> anyhow::Result<()> {
        let (requests, mut replies) = self.exchange(FlightDescriptor::new_cmd(substream.to_string())).await?;
        for _ in 0..self.load.batches_each {
            requests.send(self.batch_message.clone()).await?;
            replies.try_next().await?.context("a batch got no answer")?;
        }
        requests.send(FlightData::new().with_app_metadata(r#"{"end": true}"#)).await?;
        drop(requests);
        Ok(replies.try_for_each(async |_| Ok(())).await?)
    }

    async fn exchange(
        &mut self,
        descriptor: FlightDescriptor,
    ) -> anyhow::Result<(mpsc::Sender<FlightData>, FlightRecordBatchStream)> {
        let (requests, queue) = mpsc::channel(self.load.in_flight);
        let opening = stream::iter([self.schema_message.clone().with_descriptor(descriptor)]);
        let replies = self.flight.do_exchange(opening.chain(ReceiverStream::new(queue))).await?;
        Ok((requests, decode(replies)))
    }

    async fn act(&mut self, action: &str, body: Value) -> anyhow::Result<Value> {
        let results = self.flight.do_action(Action::new(action, body.to_string())).await?;
        let results: Vec<_> = results.into_inner().try_collect().await?;
        Ok(results
            .first()
            .map(|result| serde_json::from_slice(&result.body))
            .transpose()?
            .unwrap_or_default())
    }
}

fn decode(response: Response<Streaming<FlightData>>) -> FlightRecordBatchStream {
    FlightRecordBatchStream::new_from_flight_data(response.into_inner().err_into())
}

/// Reads one batch's worth of rows, which the stock encoder may have cut into several.
pub async fn expect<E>(
    answer: &RecordBatch,
    replies: &mut (impl Stream<Item = Result<RecordBatch, E>> + Unpin),
) -> anyhow::Result<()>
where
    anyhow::Error: From<E>,
{
    let mut offset = 0;
    while offset < answer.num_rows() {
        let piece = replies.try_next().await?.context("the answer ended early")?;
        let rows = piece.num_rows().min(answer.num_rows() - offset);
        ensure!(piece == answer.slice(offset, rows), "the answer is not the right one");
        offset += rows;
    }
    Ok(())
}
