//! Seeded queries over each kind give the rows of plain SQL, while handlers panic.

use std::sync::atomic::Ordering::SeqCst;

use anabranch::Call;
use anabranch_datafusion::Calls;
use datafusion::prelude::DataFrame;
use fastrand::Rng;

use crate::data::TEXTS;
use crate::harness::{PATIENCE, PLACES, Place, Rig, rows};

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn literal(rng: &mut Rng, column: &str) -> String {
    let floats = ["'NaN'", "'-NaN'", "'inf'", "'-inf'", "'0'", "'-0'", "'1.5'", "'-2.25'", "'7'"];
    let time = |rng: &mut Rng| {
        let (hour, fraction) = (rng.u8(..2) * 3 + rng.u8(..2), pick(rng, &["", ".000000001", ".000001"]));
        format!("2026-03-29 0{hour}:{}:00{fraction}", pick(rng, &["00", "30"]))
    };
    match column {
        _ if rng.u8(..16) == 0 => "NULL".into(),
        "id" | "n" => rng.i64(-300..900).to_string(),
        "k" => pick(rng, &["-1", "0", "2", "5", "2.5", "3000000000"]).into(),
        "x" => format!("CAST({} AS DOUBLE)", pick(rng, &floats)),
        "y" => format!("CAST({} AS {})", pick(rng, &floats), pick(rng, &["FLOAT", "FLOAT", "DOUBLE"])),
        "s" => format!("'{}'", pick(rng, &TEXTS).replace('\'', "''")),
        "b" => rng.bool().to_string(),
        "d" => format!(
            "CAST({} AS DECIMAL({}))",
            pick(rng, &["0", "0.25", "-0.5", "0.255"]),
            pick(rng, &["10, 2", "12, 3"])
        ),
        "day" => format!("DATE '2026-03-{}'", rng.u8(27..=31)),
        _ => match rng.u8(..4) {
            0 => format!("'{}'", time(rng)),
            1 => format!("TIMESTAMP '{}'", time(rng)),
            2 => format!("'{}{}'", time(rng), pick(rng, &["Z", "+05:30", "-01:00"])),
            _ => {
                let (unit, zone) =
                    (pick(rng, &["ns", "µs", "s"]), pick(rng, &["UTC", "Asia/Kolkata", "Europe/Berlin"]));
                format!("arrow_cast('{}', 'Timestamp({unit}, \"{zone}\")')", time(rng))
            }
        },
    }
}

pub fn condition(rng: &mut Rng, depth: u8) -> String {
    let column =
        pick(rng, &["id", "k", "n", "x", "x", "x", "y", "s", "b", "d", "day", "zoned", "zoned", "naive"]);
    let not = pick(rng, &["", "", "NOT "]);
    match rng.u8(..if depth == 0 { 10 } else { 16 }) {
        0 => format!("{column} IS {not}NULL"),
        1 => {
            let members = Vec::from_iter((0..rng.usize(1..7)).map(|_| literal(rng, column)));
            format!("{column} {not}IN ({})", members.join(", "))
        }
        2 => format!("{column} {not}BETWEEN {} AND {}", literal(rng, column), literal(rng, column)),
        3 => format!(
            "s {not}{} '{}'",
            pick(rng, &["LIKE", "ILIKE"]),
            pick(rng, &["a%", "a\\%%", "%b", "_%", "b%"])
        ),
        4 => format!("({column} IS {not}DISTINCT FROM {})", literal(rng, column)),
        5 => format!("{} {} {column}", literal(rng, column), pick(rng, &["=", "<", ">="])),
        6..10 => {
            format!("{column} {} {}", pick(rng, &["=", "<>", "<", "<=", ">", ">="]), literal(rng, column))
        }
        10 => format!("NOT ({})", condition(rng, depth - 1)),
        _ => format!(
            "({} {} {})",
            condition(rng, depth - 1),
            pick(rng, &["AND", "OR"]),
            condition(rng, depth - 1)
        ),
    }
}

/// A query of one kind, and the same in plain SQL.
async fn query(rig: &Rig, rng: &mut Rng, kind: usize) -> (DataFrame, String) {
    let (filter, by, plus) = (condition(rng, 2), rng.i64(-9..9), rng.i64(-99..99));
    let (key, input) =
        (pick(rng, &["k", "s", "x", "id", "k, b"]), format!("(SELECT * FROM t WHERE {filter})"));
    let both = async |ours: String, plain: String| (rig.frame(&ours).await, plain);
    match kind {
        0 => {
            let ours =
                format!("scale(k, {by}, {{plus: {plus}}}), exclaim(s), halve(x), or_zero(n), same(zoned)");
            let plain =
                format!("k * {by} + {plus}, s || '!', x / 2, CASE WHEN n IS NULL THEN 0 ELSE n END, zoned");
            let ours = format!("SELECT {ours} FROM {input} WHERE scale(id, 3) % 2 = 0");
            both(ours, format!("SELECT {plain} FROM {input} WHERE id * 3 % 2 = 0")).await
        }
        1 => {
            let other = condition(rng, 0);
            let ours = format!(
                "total(n), count_above(n, {plus}), total(k) FILTER ({other}), tally(s) FILTER ({other})"
            );
            let plain = format!(
                "sum(n), count(*) FILTER (n > {plus}), sum(k) FILTER ({other}), count(*) FILTER ({other})"
            );
            let select = |values: String| match plus % 4 {
                0 => format!("SELECT {} FROM {input}", values.replace("FILTER (", "FILTER (WHERE ")),
                _ => format!(
                    "SELECT {key}, {} FROM {input} GROUP BY {key}",
                    values.replace("FILTER (", "FILTER (WHERE ")
                ),
            };
            both(select(ours), select(plain)).await
        }
        2 => {
            let frame = rig.frame(&format!("SELECT id, k, x FROM {input}")).await;
            let plain = format!("SELECT id, k, x, value FROM {input} JOIN range(9) ON value < k");
            (frame.lateral(Call::new("count_to"), &["k"]).await.unwrap(), plain)
        }
        3 => {
            let frame = rig.frame(&format!("SELECT id FROM {input} ORDER BY n, id")).await;
            let plain = format!("SELECT id, sum(id) OVER (ORDER BY n, id) FROM {input}");
            (frame.call(Call::new("running")).await.unwrap(), plain)
        }
        4 => {
            let frame = rig.frame(&format!("SELECT id, n FROM {input}")).await;
            let plain = format!(
                "SELECT id, n FROM (SELECT *, count(*) OVER (PARTITION BY n) c FROM {input}) WHERE c > 1"
            );
            (frame.call(Call::new("hold")).await.unwrap().call(Call::new("repeated")).await.unwrap(), plain)
        }
        5 => {
            let frame = rig.frame(&format!("SELECT s, n FROM {input}")).await;
            let plain = format!("SELECT s, sum(n) FROM {input} GROUP BY s");
            (frame.call(Call::new("total").group_by(["s"])).await.unwrap(), plain)
        }
        _ => {
            let (columns, pieces) = (pick(rng, &["*", "id", "zoned, x, id", "count(*)"]), rng.usize(1..30));
            let ours = format!("SELECT {columns} FROM stored({{pieces: {pieces}}}) WHERE {filter}");
            both(ours, format!("SELECT {columns} FROM t WHERE {filter}")).await
        }
    }
}

async fn compare(place: Place, partitions: usize, seeds: std::ops::Range<u64>, kind: impl Fn(u64) -> usize) {
    let (rig, mut with_rows) = (Rig::new(place, partitions).await, 0);
    for seed in seeds.clone() {
        let (ours, plain) = query(&rig, &mut Rng::with_seed(seed), kind(seed)).await;
        rig.probe.panics_left.store(3, SeqCst);
        let context = format!("seed {seed}, {place:?}, {partitions} partitions: {plain}");
        let ours = tokio::time::timeout(PATIENCE, rows(ours)).await.expect(&context).expect(&context);
        let expected = rig.rows(&plain).await;
        assert_eq!(ours, expected, "{context}");
        with_rows += u64::from(!expected.is_empty());
    }
    let queries = seeds.end - seeds.start;
    assert!(with_rows > queries / 2, "only {with_rows} queries had rows");
    assert!(rig.probe.panics.load(SeqCst) as u64 > queries / 2);
    rig.assert_idle().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_gives_the_rows_of_plain_sql() {
    let mut first = 0;
    for partitions in [1, 4, 16] {
        for place in PLACES {
            compare(place, partitions, first..first + 42, |seed| seed as usize % 7).await;
            first += 42;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pushed_filter_loses_no_row() {
    compare(Place::Local, 1, 1000..1600, |_| 6).await;
    compare(Place::Remote, 2, 2000..2100, |_| 6).await;
}
