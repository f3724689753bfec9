"""A script whose own spans join its job's trace, below the span `execute`.

It needs opentelemetry-sdk and opentelemetry-exporter-otlp-proto-http.
"""

import os

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def main() -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "train"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    tracer = provider.get_tracer(__name__)
    attempt = extract({"traceparent": os.environ.get("TRACEPARENT", "")})
    weight = 0.0
    for epoch in range(1, 4):
        with tracer.start_as_current_span("epoch", context=attempt):
            weight += 0.5 * (3.0 - weight)
            print(f"METRIC loss={(3.0 - weight) ** 2} step={epoch}")
    provider.shutdown()


if __name__ == "__main__":
    main()
