//! A service as a user of arrow-flight writes it, with the stock decoder and encoder. It echoes, or on the path `stir`
//! does that work.

use std::io;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::net::TcpStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::stir::stir;

pub async fn serve(mut server: Server, tune: fn(&TcpStream) -> io::Result<()>) -> anyhow::Result<()> {
    // tonic sets TCP_NODELAY by default, but only on a listener that it binds itself.
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
    println!("flight grpc://{}\nready", incoming.local_addr()?);
    let incoming = incoming.map(move |socket| socket.and_then(|socket| tune(&socket).map(|()| socket)));
    Ok(server.add_service(FlightServiceServer::new(Echo)).serve_with_incoming(incoming).await?)
}

struct Echo;

type Answer<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

fn refuse<T>() -> Answer<T> {
    Err(Status::unimplemented("this server answers only DoExchange"))
}

#[tonic::async_trait]
impl FlightService for Echo {
    type DoActionStream = Items<arrow_flight::Result>;
    type DoExchangeStream = Items<FlightData>;
    type DoGetStream = Items<FlightData>;
    type DoPutStream = Items<PutResult>;
    type HandshakeStream = Items<HandshakeResponse>;
    type ListActionsStream = Items<ActionType>;
    type ListFlightsStream = Items<FlightInfo>;

    async fn do_exchange(&self, request: Request<Streaming<FlightData>>) -> Answer<Items<FlightData>> {
        let mut messages = request.into_inner();
        let first = messages.message().await?;
        let stirs = first.iter().flat_map(|it| &it.flight_descriptor).any(|it| it.path == ["stir"]);
        let messages = stream::iter(first.map(Ok)).chain(messages).err_into();
        let batches = FlightRecordBatchStream::new_from_flight_data(messages)
            .map(move |batch| if stirs { stir(&batch?).map_err(FlightError::from) } else { batch });
        Ok(Response::new(FlightDataEncoderBuilder::new().build(batches).err_into().boxed()))
    }

    async fn do_action(&self, _: Request<Action>) -> Answer<Self::DoActionStream> {
        refuse()
    }

    async fn do_get(&self, _: Request<Ticket>) -> Answer<Self::DoGetStream> {
        refuse()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        refuse()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        refuse()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        refuse()
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        refuse()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        refuse()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        refuse()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        refuse()
    }
}
