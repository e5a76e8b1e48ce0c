//! PostgreSQL frees large things a little at a time, and a sweep goes on past a failure.

use anabranch_store::{Attempt, Error, ExecutionId, Recording};
use bytes::Bytes;

use crate::fixture::{Fixture, LEASE, commit};
use crate::postgres::Server;

const CHUNKS: u32 = 20;
static CHUNK: [u8; 1 << 20] = [7; 1 << 20];

/// Makes each statement fail whose deleted rows, called `gone`, meet a condition. A timeout would depend on the machine.
fn refuse_deletes(server: &Server, condition: &str) {
    server.sql(&format!(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN IF {condition} THEN RAISE query_canceled; END IF; RETURN NULL; END $$"
    ));
    for table in ["spool_chunks", "result_chunks"] {
        server.sql(&format!(
            "CREATE TRIGGER refuse AFTER DELETE ON anabranch.{table} REFERENCING OLD TABLE AS gone
             EXECUTE FUNCTION refuse()"
        ));
    }
}

fn chunks(server: &Server) -> u32 {
    let sql = "SELECT (SELECT count(*) FROM anabranch.spool_chunks) + (SELECT count(*) FROM anabranch.result_chunks)";
    server.sql(sql).parse().unwrap()
}

async fn spool(store: &Fixture, id: ExecutionId) -> Attempt {
    let attempt = store.spooled(id, 0, &[]).await;
    for index in 0..CHUNKS {
        store.put_spool_chunk(attempt, index, Bytes::from_static(&CHUNK)).await.unwrap();
    }
    attempt
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn no_statement_deletes_a_whole_spool_or_result() {
    let server = Server::start();
    let store = Fixture::through(&format!("{}?pool_size=1", server.url), &server).await;
    refuse_deletes(&server, "(SELECT count(*) FROM gone) > 16");
    let id = store.execution().await;

    store.abandon(spool(&store, id).await).await.unwrap();
    assert_eq!(chunks(&server), 0);
    for _ in 0..2 {
        store.commit(spool(&store, id).await, commit("", CHUNKS)).await.unwrap();
        assert_eq!(chunks(&server), CHUNKS);
    }
    spool(&store, id).await;
    store.seal(id, 1).await.unwrap();
    assert_eq!(chunks(&server), CHUNKS);

    for (key, index) in (0..3).flat_map(|key| (0..CHUNKS).map(move |index| (key, index))) {
        store.put_result_chunk(id, key, index, Bytes::from_static(&CHUNK)).await.unwrap();
    }
    store.abandon_recording(id, 0).await.unwrap();
    assert_eq!(chunks(&server), 3 * CHUNKS);
    store.record(id, Recording { key: 1, chunks: CHUNKS }).await.unwrap();
    assert_eq!(chunks(&server), CHUNKS);
    store.release(id).await.unwrap();
    assert_eq!(chunks(&server), 0);

    spool(&store, store.execution().await).await;
    store.pass(LEASE).await;
    assert_eq!(store.expire().await, Ok(1));
    assert_eq!((chunks(&server), &*server.sql("SELECT count(*) FROM anabranch.executions")), (0, "0"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn a_release_that_is_cut_short_holds_and_a_sweep_finishes_it_without_stopping_there() {
    let server = Server::start();
    let store = Fixture::on(&server).await;
    refuse_deletes(&server, "(SELECT count(*) FROM gone) BETWEEN 1 AND 15");
    let id = store.execution().await;
    spool(&store, id).await;
    store.release(id).await.unwrap();
    assert_eq!(store.load(id).await, Err(Error::UnknownExecution));
    assert_eq!(chunks(&server), CHUNKS - 16);

    for _ in 0..5 {
        store.execution().await;
    }
    store.pass(LEASE).await;
    assert!(matches!(store.expire().await, Err(Error::Unavailable(_))));
    assert_eq!(server.sql("SELECT count(*) FROM anabranch.executions"), "1");
    server.sql("DROP FUNCTION refuse CASCADE");
    assert_eq!((store.expire().await, chunks(&server)), (Ok(1), 0));
}
