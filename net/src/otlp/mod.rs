//! Export of spans over OTLP, as the standard `OTEL_*` variables ask for it.

mod command;
mod http;

use std::sync::Arc;
use std::time::Duration;

use muster_proto::Refusal;
use muster_proto::trace::{Collector, Span, TraceId};
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags};
use opentelemetry::{InstrumentationScope, Key, KeyValue};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{
    BatchSpanProcessor, Config, SamplingDecision, SpanData, SpanExporter, SpanProcessor,
};

pub use command::{DELIVER_COMMAND, deliver_one, trace_submission};

/// How long a process that is ending waits for its last spans.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// An exporter of spans to an OpenTelemetry collector.
pub struct Otlp {
    /// Sends spans at once, and says whether they arrived.
    direct: opentelemetry_otlp::SpanExporter,
    /// Sends spans in the background.
    batches: BatchSpanProcessor,
    /// The settings of the SDK, of which only the sampler is used.
    config: Config,
}

/// Reads an OTLP setting from the variable for traces, or else from the one for all signals.
fn setting(name: &str) -> Option<String> {
    ["TRACES_", ""]
        .into_iter()
        .find_map(|signal| variable(&format!("OTEL_EXPORTER_OTLP_{signal}{name}")))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}

fn is_enabled() -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|name| name.trim() == "otlp"),
        None => setting("ENDPOINT").is_some(),
    }
}

/// Returns the protocol that is asked for. The standard's default is protobuf, where the library's would be JSON.
fn protocol() -> Result<Protocol, Refusal> {
    match setting("PROTOCOL").as_deref().map(str::trim) {
        None | Some("http/protobuf") => Ok(Protocol::HttpBinary),
        Some("http/json") => Ok(Protocol::HttpJson),
        Some(protocol) => Err(Refusal::bad_input(
            format!("muster does not speak OTLP over `{protocol}`"),
            "set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and the endpoint to the collector's HTTP port, 4318",
        )),
    }
}

fn samples(config: &Config, trace: TraceId) -> bool {
    let id = opentelemetry::TraceId::from_bytes(trace.0);
    config
        .sampler
        .should_sample(None, id, "job", &SpanKind::Internal, &[], &[])
        .decision
        == SamplingDecision::RecordAndSample
}

impl Otlp {
    /// Starts an exporter, if the variables ask for one. A wrong setting is only logged, since it is no reason not
    /// to run units.
    pub fn start(service: &'static str) -> Option<Arc<Otlp>> {
        if !is_enabled() {
            return None;
        }
        match Otlp::new(service) {
            Ok(otlp) => Some(Arc::new(otlp)),
            Err(refusal) => {
                tracing::warn!("no spans are exported: {refusal}");
                None
            }
        }
    }

    fn new(service: &'static str) -> Result<Otlp, Refusal> {
        let protocol = protocol()?;
        let named = Resource::builder().build().get(&Key::new("service.name"));
        let resource = match named.filter(|name| !name.as_str().starts_with("unknown_service")) {
            Some(_) => Resource::builder().build(),
            None => Resource::builder().with_service_name(service).build(),
        };
        let exporter = || {
            let builder = opentelemetry_otlp::SpanExporter::builder()
                .with_http()
                .with_protocol(protocol)
                .with_http_client(http::Http::new()?);
            builder.build().map_err(|error| {
                Refusal::bad_input(error.to_string(), "correct the OTEL_* variables")
            })
        };
        let mut direct = exporter()?;
        let mut batches = BatchSpanProcessor::builder(exporter()?).build();
        direct.set_resource(&resource);
        batches.set_resource(&resource);
        Ok(Otlp {
            direct,
            batches,
            config: Config::default(),
        })
    }

    /// Returns the exporter as the coordinator and the worker take it.
    pub fn into_collector(self: Arc<Self>) -> Arc<dyn Collector> {
        self
    }

    /// Sends the spans that are still queued, and waits a short time for that.
    pub fn finish(&self) {
        self.batches.shutdown_with_timeout(SHUTDOWN_TIMEOUT).ok();
    }
}

impl Collector for Otlp {
    fn samples(&self, trace: TraceId) -> bool {
        samples(&self.config, trace)
    }

    fn queue(&self, span: Span) {
        self.batches.on_end(convert(span));
    }

    fn deliver(&self, spans: Vec<Span>) -> Result<(), String> {
        futures_executor::block_on(self.direct.export(spans.into_iter().map(convert).collect()))
            .map_err(|error| error.to_string())
    }
}

fn convert(span: Span) -> SpanData {
    let id = |id: muster_proto::trace::SpanId| opentelemetry::SpanId::from_bytes(id.0);
    let attribute = |(key, value): (String, serde_json::Value)| match value.as_i64() {
        Some(number) => KeyValue::new(key, number),
        None => KeyValue::new(key, value.as_str().unwrap_or_default().to_owned()),
    };
    let trace = opentelemetry::TraceId::from_bytes(span.trace.0);
    SpanData {
        span_context: SpanContext::new(
            trace,
            id(span.id),
            TraceFlags::SAMPLED,
            false,
            Default::default(),
        ),
        parent_span_id: span.parent.map_or(opentelemetry::SpanId::INVALID, id),
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: span.name.into(),
        start_time: span.start,
        end_time: span.end,
        attributes: span.attributes.into_iter().map(attribute).collect(),
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: span.error.map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder("muster")
            .with_version(env!("CARGO_PKG_VERSION"))
            .build(),
    }
}
