//! Who may stay in a lobby, and for how long.

use std::pin::pin;
use std::time::Duration;

use anabranch_net::{Lobby, PATIENCE, Stranger};
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::time::{Instant, sleep};

fn arrivals(places: usize) -> impl Stream<Item = Stranger> {
    Lobby::new(places).receive(stream::repeat(()), PATIENCE).map(|((), stranger)| stranger)
}

fn is_out(stranger: &Stranger) -> bool {
    stranger.turned_away().now_or_never().is_some()
}

#[tokio::test(start_paused = true)]
async fn a_stranger_is_turned_away_in_time_unless_it_is_admitted_or_given_longer() {
    let all: Vec<_> = arrivals(3).take(3).collect().await;
    all[1].admit();
    all[2].extend(PATIENCE * 3);
    let started = Instant::now();
    all[0].turned_away().await;
    assert_eq!((started.elapsed(), is_out(&all[2])), (PATIENCE, false));
    all[2].turned_away().await;
    assert_eq!((started.elapsed(), is_out(&all[1])), (PATIENCE * 3, false));
}

#[tokio::test(start_paused = true)]
async fn a_full_lobby_pushes_out_its_oldest_but_only_after_a_second() {
    let mut arrivals = pin!(arrivals(2));
    let (oldest, second) = (arrivals.next().await.unwrap(), arrivals.next().await.unwrap());
    oldest.extend(Duration::MAX);
    let started = Instant::now();
    let third = arrivals.next().await.unwrap();
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!([&oldest, &second, &third].map(is_out), [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_clients_that_authenticate_or_leave_pushes_out_nobody() {
    let mut arrivals = pin!(arrivals(2));
    let slow = arrivals.next().await.unwrap();
    sleep(Duration::from_secs(5)).await;
    let mut admitted = Vec::new();
    for number in 0..100 {
        let stranger = arrivals.next().await.unwrap();
        admitted.extend((number % 2 == 0).then(|| stranger.admit()).map(|()| stranger));
    }
    assert!(!is_out(&slow) && !admitted.iter().any(is_out));
}
