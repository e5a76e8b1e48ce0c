//! Exports spans over OTLP/HTTP, from a thread of its own.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceState, TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

use super::trace::TraceParent;

/// How long a collector that does not answer can delay the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Exporter(SdkTracerProvider);

impl Exporter {
    pub(super) fn new(program: &str, endpoint: &str) -> anyhow::Result<Self> {
        let is_url = endpoint.starts_with("http://") || endpoint.starts_with("https://");
        ensure!(is_url, "--otlp-endpoint takes a URL such as http://127.0.0.1:4318");
        anabranch_tls::install_provider();
        let base = endpoint.trim_end_matches('/').trim_end_matches("/v1/traces");
        let exporter = SpanExporter::builder().with_http().with_endpoint(format!("{base}/v1/traces")).build();
        let provider = SdkTracerProvider::builder()
            .with_resource(resource(program))
            .with_batch_exporter(exporter.context("cannot export to --otlp-endpoint")?);
        Ok(Self(provider.build()))
    }

    /// What is exported does not depend on what is logged.
    pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let spans = tracing_opentelemetry::layer().with_tracer(self.0.tracer(env!("CARGO_PKG_NAME")));
        spans.with_filter(Targets::new().with_default(Level::INFO))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown_with_timeout(FLUSH_TIMEOUT) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// The program names the service, unless the standard variables do.
fn resource(program: &str) -> Resource {
    let detected = Resource::builder().build();
    let name = detected.get(&"service.name".into());
    // The specification has the SDK fall back on this.
    if name.is_some_and(|name| !name.as_str().starts_with("unknown_service")) {
        return detected;
    }
    Resource::builder().with_service_name(program.to_owned()).build()
}

pub(super) fn set_parent(span: &Span, TraceParent { trace_id, parent_id, sampled }: TraceParent) {
    let flags = TraceFlags::default().with_sampled(sampled);
    let parent = SpanContext::new(trace_id.into(), parent_id.into(), flags, true, TraceState::default());
    // This fails only when nothing is exported.
    let _ = span.set_parent(Context::new().with_remote_span_context(parent));
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::process::Command;

    /// It runs itself again for each case, because a process cannot safely change its own environment.
    #[test]
    fn the_standard_variables_name_the_service() {
        if let Ok(expected) = env::var("EXPECTED_SERVICE") {
            return assert_eq!(super::resource("program").get(&"service.name".into()), Some(expected.into()));
        }
        for (variable, value, expected) in [
            ("OTEL_SERVICE_NAME", "", "program"),
            ("OTEL_SERVICE_NAME", "billing", "billing"),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=billing", "billing"),
        ] {
            let mut again = Command::new(env::current_exe().unwrap());
            again.arg("the_standard_variables_name_the_service").env_clear();
            let output = again.env(variable, value).env("EXPECTED_SERVICE", expected).output().unwrap();
            assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        }
    }
}
