//! Jobs and their answers.

use std::ops::Range;
use std::time::Duration;

use anabranch_store::{Answer, Error, JobName, Key};
use bytes::Bytes;
use futures::future::join_all;

use crate::fixture::{Fixture, LEASE, bytes};

crate::on_every_back_end!(
    that is durable:
    answers_are_found_in_any_order_and_by_their_own_job_alone,
    the_first_answer_stands,
    racing_recorders_agree,
    a_reading_ends_soon_after_its_limit,
    a_job_is_listed_until_it_is_deleted_or_idle_for_long,
    a_changed_answer_is_an_error,
);

fn job(principal: &str, name: &str) -> JobName {
    JobName { principal: principal.into(), name: name.into() }
}

fn key(number: u32) -> Key {
    u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835).to_le_bytes()
}

fn answers(numbers: Range<u32>, mark: &str) -> Vec<Answer> {
    let answer = |n| Answer { key: key(n), payload: bytes(&format!("{mark}{n}")), is_last: true };
    numbers.map(answer).collect()
}

async fn read(store: &Fixture, job: &JobName, numbers: &[u32]) -> Result<Vec<Option<Bytes>>, Error> {
    store.jobs().answers(job, numbers.iter().copied().map(key).collect(), usize::MAX).await
}

async fn answers_are_found_in_any_order_and_by_their_own_job_alone(store: Fixture) {
    let jobs = [job("o'brien\0; --", "é'"), job("o'brien\0; --", "É'"), job("", "é'")];
    for start in (0..300).step_by(50) {
        for (mark, job) in jobs.iter().enumerate() {
            store
                .jobs()
                .record_answers(job, LEASE, answers(start..start + 50, &format!("{mark}:")))
                .await
                .unwrap();
        }
    }
    for step in [1, 7, 399] {
        let numbers = Vec::from_iter((0..400).map(|n| n * step % 400));
        for (mark, job) in jobs.iter().enumerate() {
            let expected = numbers.iter().map(|n| (*n < 300).then(|| bytes(&format!("{mark}:{n}"))));
            assert_eq!(read(&store, job, &numbers).await, Ok(expected.collect()));
        }
    }
    assert_eq!(read(&store, &job("", "other"), &[1]).await, Ok(vec![None]));
}

async fn the_first_answer_stands(store: Fixture) {
    let (jobs, job) = (store.jobs(), job("", "j"));
    jobs.record_answers(&job, LEASE, answers(0..2, "a")).await.unwrap();
    let later = [answers(1..3, "b"), answers(2..3, "c")].concat();
    let recorded = jobs.record_answers(&job, LEASE, later).await.unwrap();
    assert_eq!(recorded.earlier, [(0, bytes("a1")), (2, bytes("b2"))]);
    assert_eq!((recorded.job_bytes, jobs.jobs(None).await.unwrap()[0].rows), (3 * 18, 3));
}

async fn racing_recorders_agree(store: Fixture) {
    let job = job("", "j");
    let seen = join_all((0..8).map(async |racer| {
        let mut own = answers(0..100, &format!("{racer}:"));
        own.rotate_left(racer * 12);
        let recorded = store.jobs().record_answers(&job, LEASE, own.clone()).await.unwrap();
        recorded.earlier.into_iter().for_each(|(place, standing)| own[place].payload = standing);
        own.rotate_right(racer * 12);
        Vec::from_iter(own.into_iter().map(|answer| Some(answer.payload)))
    }));
    let (seen, standing) = (seen.await, read(&store, &job, &Vec::from_iter(0..100)).await.unwrap());
    assert_eq!(seen, vec![standing; 8]);
}

async fn a_reading_ends_soon_after_its_limit(store: Fixture) {
    let job = job("", "j");
    for (mark, numbers) in [(999, 0..10), (9999, 10..20)] {
        let all = answers(numbers, &"x".repeat(mark));
        store.jobs().record_answers(&job, LEASE, all.clone()).await.unwrap();
        for (max_bytes, count) in [(0, 1), (mark * 5 / 2, 3)] {
            let found = store.jobs().answers(&job, all.iter().map(|it| it.key).collect(), max_bytes).await;
            assert_eq!(found, Ok(all[..count].iter().map(|it| Some(it.payload.clone())).collect()));
        }
    }
}

async fn a_job_is_listed_until_it_is_deleted_or_idle_for_long(store: Fixture) {
    let (jobs, [deleted, idle, used]) = (store.jobs(), [job("ada", "a"), job("ada", "b"), job("bo", "a")]);
    let listed = async |principal| {
        let listed = jobs.jobs(principal).await.unwrap().into_iter();
        Vec::from_iter(listed.map(|job| format!("{} {} {}", job.principal, job.name, job.rows)))
    };
    let page = Answer { key: key(9999), payload: bytes("a first page"), is_last: false };
    for job in [&used, &idle, &deleted] {
        jobs.record_answers(job, LEASE, [answers(0..5000, ""), vec![page.clone()]].concat()).await.unwrap();
    }
    assert_eq!(listed(None).await, ["ada a 5000", "ada b 5000", "bo a 5000"]);
    assert_eq!((listed(Some("bo")).await, listed(Some("")).await.len()), (vec!["bo a 5000".to_owned()], 0));

    assert_eq!((jobs.delete_job(&deleted).await, jobs.delete_job(&deleted).await), (Ok(true), Ok(false)));
    store.pass(LEASE - Duration::from_secs(600)).await;
    jobs.record_answers(&used, LEASE, Vec::new()).await.unwrap();
    store.pass(Duration::from_secs(600)).await;
    assert_eq!(listed(None).await, ["bo a 5000"]);
    for job in [&deleted, &idle] {
        assert_eq!(read(&store, job, &[0]).await, Ok(vec![None]));
        assert_eq!(jobs.record_answers(job, LEASE, answers(0..1, "new")).await.unwrap().earlier, []);
    }
    jobs.free_jobs().await.unwrap();
    assert_eq!(listed(None).await, ["ada a 1", "ada b 1", "bo a 5000"]);
    assert_eq!(
        ["jobs", "answers"].map(|it| store.sql(&format!("SELECT count(*) FROM {it}"))),
        [Some(3), Some(5003)]
    );
}

async fn a_changed_answer_is_an_error(store: Fixture) {
    let job = job("", "j");
    store.jobs().record_answers(&job, LEASE, answers(0..2, "")).await.unwrap();
    store.sql("UPDATE answers SET payload = substr(key, 1, 1)");
    assert!(matches!(read(&store, &job, &[0]).await, Err(Error::Unreadable(_))));
}
