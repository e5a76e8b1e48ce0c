//! Replicas behind PgBouncer in transaction mode, where each transaction may get another's connection.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs, thread};

use anabranch_store::Recording;
use futures::future::join_all;
use tempfile::TempDir;

use crate::fixture::{Fixture, bytes};
use crate::postgres::Server;

struct PgBouncer {
    process: Child,
    address: SocketAddr,
    _directory: TempDir,
}

impl PgBouncer {
    fn start(server: &Server) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let directory = TempDir::new().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        let (host, port) = server.address().split_once(':').unwrap();
        let settings = format!(
            "[databases]\npostgres = host={host} port={port} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n",
            address.port()
        );
        let file = directory.path().join("pgbouncer.ini");
        fs::write(&file, settings).unwrap();
        let mut command = Command::new("pgbouncer");
        command.env("PATH", env::var("PATH").unwrap() + ":/usr/sbin").arg("--quiet");
        // PgBouncer refuses to run as root.
        if fs::metadata(&file).unwrap().uid() == 0 {
            command.args(["--user", "nobody"]);
        }
        let process =
            command.arg(file).spawn().expect("'tests/interop/install --servers' installs pgbouncer");
        let mut pooler = Self { process, address, _directory: directory };
        while TcpStream::connect(address).is_err() {
            assert!(pooler.process.try_wait().unwrap().is_none(), "PgBouncer did not start");
            thread::sleep(Duration::from_millis(10));
        }
        pooler
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Takes an execution through its whole life, with each substream on a replica of its own.
async fn fan_out(replicas: &[Fixture]) {
    let (store, count) = (&replicas[0], replicas.len());
    let id = store.execution().await;
    store.enqueue(id, vec![bytes("piece"); count]).await.unwrap();
    join_all((0..).zip(replicas).map(async |(substream, replica)| {
        replica.probe().await.unwrap();
        assert_eq!(replica.claim(id, substream, 0).await, Ok(Some(bytes("piece"))));
        let attempt = replica.committed(id, substream, "state", &["spool"]).await;
        assert_eq!(replica.spool_chunk(attempt, 0).await.unwrap(), "spool");
    }))
    .await;
    store.seal(id, count as u64).await.unwrap();
    assert_eq!(store.all_states(id).await, vec!["state"; count]);
    store.put_result_chunk(id, 1, 0, bytes("rows")).await.unwrap();
    store.record(id, Recording { key: 1, chunks: 1 }).await.unwrap();
    assert_eq!(store.result_chunk(id, 0).await.unwrap(), "rows");
    store.release(id).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer, which .ci/run installs"]
async fn replicas_share_the_connections_of_pgbouncer() {
    let server = Server::start();
    let pooler = PgBouncer::start(&server);
    let url = format!("postgres://postgres@{}/postgres", pooler.address);
    let replicas = join_all((0..4).map(|_| Fixture::through(&url, &server))).await;
    join_all((0..8).map(|_| fan_out(&replicas))).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn statements_are_prepared_where_there_is_no_pooler_unless_the_url_forbids_it() {
    let server = Server::start();
    let direct = Fixture::on(&server).await;
    server.sql(
        "CREATE TABLE seen (prepared boolean);
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO seen SELECT count(*) > 0 FROM pg_prepared_statements; RETURN NULL; END $$;
         CREATE TRIGGER look AFTER INSERT ON anabranch.executions EXECUTE FUNCTION look()",
    );
    let forbidden = Fixture::through(&format!("{}?prepared_statements=false", server.url), &server).await;
    for (store, prepared) in [(direct, "t"), (forbidden, "f")] {
        fan_out(&[store]).await;
        assert_eq!(server.sql("SELECT bool_or(prepared) FROM seen; DELETE FROM seen"), prepared);
    }
}
