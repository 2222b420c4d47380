"""The process's tracer and meter providers, made on first need."""

import atexit
from collections.abc import Sequence

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricReader,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter

from telemetry._queue import SpanQueue

_queues: list[SpanQueue] = []


def add_span_exporter(exporter: SpanExporter) -> None:
    """Send spans there too, through the application's own provider if it has one."""
    if any(queue.exporter is exporter for queue in _queues):
        return
    queue = SpanQueue(exporter)
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        provider = TracerProvider(resource=_resource())
        trace.set_tracer_provider(provider)
    provider.add_span_processor(queue.processor)
    _queues.append(queue)
    atexit.register(queue.drain)  # runs before the provider's own hook, which would wait 30 s


def set_metric_exporters(exporters: Sequence[MetricExporter | MetricReader]) -> None:
    readers = [
        each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each)
        for each in exporters
    ]
    metrics.set_meter_provider(MeterProvider(readers, resource=_resource()))


def flush() -> bool:
    delivered = [queue.drain() for queue in _queues]
    if isinstance(provider := metrics.get_meter_provider(), MeterProvider):
        provider.force_flush()
    return all(delivered)


def _resource() -> Resource:
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": "agent-turn"}))
    return resource
