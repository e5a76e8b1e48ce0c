//! The span of a request, which continues the trace in its W3C `traceparent` header.

use axum::extract::Request;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use tracing::Instrument;
use tracing::Span;

/// The caller's place in its trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TraceParent {
    pub trace_id: u128,
    pub parent_id: u64,
    pub sampled: bool,
}

impl TraceParent {
    /// A header that is malformed is ignored, as the standard asks.
    fn parse(header: &str) -> Option<Self> {
        let mut parts = header.split('-');
        let mut hex = |digits: usize| {
            let is_hex = |part: &&str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(parts.next().filter(|part| part.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace_id, parent_id, flags) = (hex(2)?, hex(32)?, hex(16)?.try_into().ok()?, hex(2)?);
        // Later versions may add parts.
        let is_whole = version != 0xff && (version > 0 || parts.next().is_none());
        (is_whole && trace_id != 0 && parent_id != 0).then_some(Self {
            trace_id,
            parent_id,
            sampled: flags & 1 == 1,
        })
    }
}

pub(in crate::cli) fn request_span(request: &Parts) -> Span {
    let header = request.headers.get("traceparent").and_then(|header| header.to_str().ok());
    let parent = header.and_then(TraceParent::parse);
    let span = tracing::info_span!(
        parent: None,
        "request",
        path = request.uri.path(),
        trace_id = parent.map(|parent| tracing::field::display(format!("{:032x}", parent.trace_id))),
        parent_id = parent.map(|parent| tracing::field::display(format!("{:016x}", parent.parent_id))),
    );
    #[cfg(feature = "otlp")]
    if let Some(parent) = parent {
        super::otlp::set_parent(&span, parent);
    }
    span.in_scope(|| tracing::debug!("a request arrived"));
    span
}

/// Runs an HTTP request in its span.
pub(in crate::cli) async fn traced(request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let span = request_span(&head);
    next.run(Request::from_parts(head, body)).instrument(span).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_header_counts() {
        let (trace, parent) = ("000000000000000000000000000000ab", "00000000000000cd");
        let parsed = |sampled| Some(TraceParent { trace_id: 0xab, parent_id: 0xcd, sampled });
        assert_eq!(TraceParent::parse(&format!("00-{trace}-{parent}-01")), parsed(true));
        assert_eq!(TraceParent::parse(&format!("01-{trace}-{parent}-02-more")), parsed(false));
        let malformed = [
            String::new(),
            format!("00-{trace}-{parent}"),
            format!("00-{trace}-{parent}-01-more"),
            format!("ff-{trace}-{parent}-01"),
            format!("00-{trace}-{parent}-+1"),
            format!("00-{}-{parent}-01", trace.to_uppercase()),
            format!("00-{:032}-{parent}-01", 0),
            format!("00-{trace}-{:016}-01", 0),
            format!("00-{parent}-{trace}-01"),
        ];
        for header in malformed {
            assert_eq!(TraceParent::parse(&header), None, "{header}");
        }
    }
}
