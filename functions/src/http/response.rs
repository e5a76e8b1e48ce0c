//! What a request gives: a response with its body decoded, or why there is none.

use std::io::Read;

use anabranch_core::{Error, Reservation};
use encoding_rs::{Encoding, UTF_8};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use url::Url;

/// A compressed body grows by this much between two looks at its limits.
const UNPACKING_STEP: u64 = 1 << 20;

pub(super) struct Response {
    /// Where it came from, after redirects.
    pub(super) url: Url,
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
    /// For the body, and for its copy in the output.
    pub(super) memory: Reservation,
}

impl Response {
    pub(super) async fn read(
        url: &Url,
        mut from: reqwest::Response,
        most: usize,
        memory: Reservation,
    ) -> Result<Self, Failure> {
        let (status, headers) = (from.status(), std::mem::take(from.headers_mut()));
        let mut response = Self { url: url.clone(), status, headers, body: Vec::new(), memory };
        while let Some(chunk) = from.chunk().await? {
            response.make_room(chunk.len(), most)?;
            response.body.extend_from_slice(&chunk);
        }
        let codings =
            response.headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok());
        let codings =
            Vec::from_iter(codings.flat_map(|list| list.split(',')).map(|it| it.trim().to_ascii_lowercase()));
        codings.iter().rev().try_for_each(|coding| response.unpack(coding, most))?;
        Ok(response)
    }

    fn make_room(&mut self, more: usize, most: usize) -> Result<(), Failure> {
        match self.body.len() + more {
            bytes if bytes > most => Err(format!("the body is larger than max_body_bytes = {most}").into()),
            bytes => Ok(self.memory.resize(2 * bytes)?),
        }
    }

    /// Not with reqwest's features, which would change every other client in the same program.
    fn unpack(&mut self, coding: &str, most: usize) -> Result<(), Failure> {
        let damaged = |error| format!("the body is not valid {coding}: {error}");
        let packed = std::mem::take(&mut self.body);
        let mut unpacked: Box<dyn Read> = match coding {
            _ if packed.is_empty() => return Ok(()),
            "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(&packed[..])),
            "deflate" => Box::new(flate2::read::ZlibDecoder::new(&packed[..])),
            "br" => Box::new(brotli_decompressor::Decompressor::new(&packed[..], 4096)),
            "zstd" => Box::new(zstd::Decoder::new(&packed[..]).map_err(damaged)?),
            // Such as `identity`, or a charset in the wrong header.
            _ => {
                self.body = packed;
                return Ok(());
            }
        };
        while unpacked.by_ref().take(UNPACKING_STEP).read_to_end(&mut self.body).map_err(damaged)? > 0 {
            self.make_room(0, most)?;
        }
        Ok(())
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim())
    }

    /// Takes the body as text in its `charset`, which is UTF-8 by default.
    pub(super) fn take_text(&mut self) -> Result<String, String> {
        let kind = self.header(CONTENT_TYPE.as_str()).and_then(|kind| kind.parse::<mime::Mime>().ok());
        let label = kind.as_ref().and_then(|kind| kind.get_param(mime::CHARSET));
        let encoding =
            label.and_then(|label| Encoding::for_label(label.as_str().as_bytes())).unwrap_or(UTF_8);
        let body = std::mem::take(&mut self.body);
        // Many servers say ASCII or Latin-1 of any text, and real Latin-1 is all but never valid UTF-8.
        let text = match encoding == UTF_8 || (encoding.is_single_byte() && str::from_utf8(&body).is_ok()) {
            true => String::from_utf8(body).ok(),
            false => Some(encoding.decode(&body))
                .filter(|(.., is_damaged)| !is_damaged)
                .map(|(text, ..)| text.into()),
        };
        text.ok_or_else(|| format!("the body is not {} text", encoding.name()))
    }

    /// Whether the same request may fare better later.
    pub(super) fn is_transient(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
            || (self.status.is_server_error() && self.status != StatusCode::NOT_IMPLEMENTED)
    }

    pub(super) fn failure(&self) -> Failure {
        Failure { is_transient: self.is_transient(), ..format!("HTTP {}", self.status).into() }
    }
}

/// Why there is no whole response. It never quotes the URL, whose query may hold a key.
pub(super) struct Failure {
    pub(super) message: String,
    pub(super) is_transient: bool,
    /// The server's own trouble, which fails the call and not the row.
    pub(super) refusal: Option<Error>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { message: String::new(), is_transient: false, refusal: Some(error) }
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, is_transient: false, refusal: None }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let (error, mut message) = (error.without_url(), String::new());
        for cause in std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()) {
            message += &format!("{}{cause}", if message.is_empty() { "" } else { ": " });
        }
        if error.is_timeout() {
            message = "the request timed out (see timeout_seconds)".into();
        }
        Self { message, is_transient: !error.is_builder(), refusal: None }
    }
}
