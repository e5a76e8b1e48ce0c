//! Encrypted tokens, in the turns of VGI over HTTP.
//!
//! Each part is a request. An init is a zero and its body. A turn is a one, a [`Choice`] of a call token,
//! one of a cursor, and its body.

use anabranch_vgi::VgiService;
use axum::Router;
use axum::body::{Body, to_bytes};
use http::header::CONTENT_TYPE;
use tower_service::Service;

use crate::harness::{MAX_MESSAGE_BYTES, with_runtime};
use crate::ipc::{self, Frame};
use crate::requests::*;
use crate::{Outcome, input, samples};

const KEYS: [&str; 2] = ["vgi_rpc.call_state#b64", "vgi_rpc.stream_state#b64"];

/// Which token to send, counted from the newest; where to damage it; and how. Zeros choose the newest, whole.
type Choice = [u8; 3];

/// The tokens that the service has issued under each of the [`KEYS`].
type Issued = [Vec<String>; 2];

pub(super) fn run(input: &[u8]) -> Outcome {
    with_runtime(async |runtime| {
        let service = VgiService::builder(runtime.clone()).max_message_bytes(MAX_MESSAGE_BYTES);
        let mut router = service.allow_unsequenced_over_http(true).build()?.router();
        let (mut client, mut issued, mut outcome) = (Client::default(), Issued::default(), Ok(()));
        for part in input::parts(input) {
            let (route, body, is_forged) = match *part {
                [0, ref body @ ..] => ("init", client.fill_in(body), false),
                [_, a, b, c, d, e, f, ref body @ ..] => {
                    let turn = with_tokens(body, &issued, [[a, b, c], [d, e, f]]);
                    let (body, is_forged) = turn.unwrap_or_else(|| (body.to_vec(), false));
                    ("exchange", body, is_forged)
                }
                _ => continue,
            };
            let replies = post(&mut router, route, body).await?;
            let answer = client.receive(&replies);
            assert!(!is_forged || answer.is_err(), "a forged token was accepted");
            outcome = outcome.and(answer);
            for (key, token) in replies.into_iter().flat_map(|(_, keys)| keys) {
                if let Some(kind) = KEYS.iter().position(|known| *known == key) {
                    issued[kind].push(token);
                }
            }
        }
        outcome
    })
}

async fn post(router: &mut Router, route: &str, body: Vec<u8>) -> Outcome<Vec<Frame>> {
    let request = http::Request::post(format!("/vgi.v2/init/{route}"))
        .header(CONTENT_TYPE, "application/vnd.apache.arrow.stream")
        .body(Body::from(body))?;
    Ok(ipc::read(&to_bytes(router.call(request).await?.into_body(), usize::MAX).await?))
}

/// The body with the chosen tokens in it, and whether either is one that was never issued as such.
fn with_tokens(body: &[u8], issued: &Issued, choices: [Choice; 2]) -> Option<(Vec<u8>, bool)> {
    let (batch, mut keys) = ipc::read(body).pop()?;
    let mut is_forged = false;
    for (kind, [age, place, damage]) in choices.into_iter().enumerate() {
        // The oldest of one kind is followed by those of the other.
        let tokens = issued[kind].iter().rev().chain(&issued[1 - kind]);
        let mut token = tokens.cycle().nth(age.into())?.clone().into_bytes();
        let place = token.len() * usize::from(place) / 256;
        match damage {
            0..0x80 => *token.get_mut(place)? ^= damage,
            _ => token.truncate(place),
        }
        let token = String::from_utf8(token).ok()?;
        is_forged |= !issued[kind].contains(&token);
        keys.insert(0, (KEYS[kind].into(), token));
    }
    Some((stream(&[(batch, keys)]).ok()?, is_forged))
}

pub(super) fn seeds() -> Outcome<Vec<Vec<u8>>> {
    let rows = samples::rows(samples::numbers())?;
    let start =
        |function, input, more: Fields| init(function, input, more).map(|body| [vec![0], body].concat());
    let turn = |frame| stream(&[frame]).map(|body| [vec![1, 0, 0, 0, 0, 0, 0], body].concat());
    let (batch, page, next) = (turn(ipc::frame(&rows, &[]))?, turn(next_page(&rows))?, turn(tick(&[]))?);
    let cancel = turn(tick(&[("vgi_rpc.cancel", "1")]))?;
    let streams = [
        vec![start("echo", Some(&rows), &[phase("INPUT")])?, batch.clone(), batch.clone()],
        vec![start("pages", Some(&rows), &[phase("INPUT")])?, batch.clone(), page.clone(), page],
        vec![start("numbers", None, &[filters()?])?, turn(tick_with_delta()?)?, next.clone(), cancel],
        vec![
            start("tally", Some(&rows), &[phase("INPUT")])?,
            batch,
            start("tally", Some(&rows), &[phase("FINALIZE"), execution()])?,
            next,
        ],
    ];
    Ok(streams.into_iter().map(input::join).collect())
}
