//! The probe behind readiness.

use std::fs;

use futures::future::try_join_all;
use tempfile::TempDir;

use crate::fixture::Fixture;

crate::on_every_back_end!(probes_leave_nothing_behind);

async fn probes_leave_nothing_behind(store: Fixture) {
    try_join_all((0..3).map(|_| store.probe())).await.unwrap();
    assert_eq!(store.count("").await.unwrap().all, 0);
    assert_eq!(store.expire().await, Ok(0));
}

#[tokio::test]
async fn a_probe_writes_to_the_disk() {
    let directory = TempDir::new().unwrap();
    let store = Fixture::at(&directory.path().join("store.db"));
    let logged = || fs::metadata(directory.path().join("store.db-wal")).unwrap().len();
    for _ in 0..2 {
        let before = logged();
        store.probe().await.unwrap();
        assert!(logged() > before);
    }
}
