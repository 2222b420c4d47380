"""A span queue that holds a whole fold, says what it lost, and gives up on a dead collector."""

import logging
from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from telemetry._environment import variable

_CAPACITY = 131_072  # the SDK's 2,048 overflows on a large fold; unused room costs nothing

_log = logging.getLogger("telemetry")


class SpanQueue(SpanExporter):
    """Stands between the SDK's batching and an exporter, to see whether batches arrive."""

    def __init__(self, exporter: SpanExporter) -> None:
        self.exporter = exporter
        self._draining = self._gave_up = False
        self._lost = 0
        self._cause = ""
        capacity = None if variable("bsp_max_queue_size") else _CAPACITY
        self.processor = BatchSpanProcessor(self, max_queue_size=capacity)

    def drain(self) -> bool:
        """Export what is queued. False, with a warning, if spans were lost since the last call."""
        self._draining = True
        try:
            self.processor.force_flush()
        finally:
            self._draining = self._gave_up = False
        lost, self._lost = self._lost, 0
        if lost:
            _log.warning("%d spans were not exported (%s).", lost, self._cause)
        return not lost

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if not self._gave_up and self._send(spans):
            return SpanExportResult.SUCCESS
        # During a flush, drop the remaining batches, or the caller would wait for each to time out.
        self._gave_up = self._draining
        self._lost += len(spans)
        return SpanExportResult.FAILURE

    def _send(self, spans: Sequence[ReadableSpan]) -> bool:
        try:
            if self.exporter.export(spans) is not SpanExportResult.FAILURE:
                return True
            self._cause = "check the collector and its address"
        except Exception as error:  # the SDK would log a traceback for each batch
            self._cause = f"{type(error).__name__}: {error}"
        return False

    def shutdown(self) -> None:
        self.exporter.shutdown()
