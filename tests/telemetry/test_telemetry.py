"""telemetry.setup(). A process has one provider for life, so each case runs in its own."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from paths import ROOT
from servers import KEY, OpenAIProtocol

import telemetry
from agent_turn import UsageError

PRELUDE = """
import telemetry
from opentelemetry import metrics, trace

def work(spans=1):
    tracer = trace.get_tracer("test")
    for _ in range(spans):
        tracer.start_span("work").end()
    metrics.get_meter("test").create_histogram("effort").record(1)
"""


def run(*command, **variables):
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    return done


def program(code="telemetry.setup(); work()", **variables):
    return run(sys.executable, "-c", PRELUDE + dedent(code), **variables)


class Collector(ThreadingHTTPServer):
    """Receives OTLP over HTTP and decodes it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receive)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.paths, self.spans, self.metrics, self.services = [], [], [], set()


class Receive(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.paths.append(self.path)
        if self.path == "/v1/metrics":
            for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                self.server.metrics += [m for scope in batch.scope_metrics for m in scope.metrics]
        else:
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.services.add(attributes(batch.resource)["service.name"])
                self.server.spans += [s for scope in batch.scope_spans for s in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass


def attributes(message):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_endpoint_gets_spans_at_exit_and_no_metrics(collector):
    done = program(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    assert [span.name for span in collector.spans] == ["work"]
    assert collector.paths == ["/v1/traces"]
    assert collector.services == {"agent-turn"}
    assert (done.stdout, done.stderr) == ("", "")


def test_metrics_and_the_service_name_follow_their_variables(collector):
    program(
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        OTEL_METRICS_EXPORTER="otlp",
        OTEL_SERVICE_NAME="shop",
    )
    assert [metric.name for metric in collector.metrics] == ["effort"]
    assert collector.services == {"shop"}


def test_a_metrics_endpoint_turns_on_metrics_alone(collector):
    program(OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=f"{collector.url}/v1/metrics")
    assert collector.paths == ["/v1/metrics"]


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_export_can_be_turned_off(collector, off):
    program(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, **off)
    assert collector.paths == []


def test_unless_asked_to_export_it_does_nothing():
    done = program(
        """
        import sys, threading
        sockets = []
        sys.addaudithook(lambda event, _: event.startswith("socket.") and sockets.append(event))
        telemetry.setup()
        work()
        print(sockets, threading.active_count(), "opentelemetry.sdk.trace" in sys.modules)
        print(telemetry.flush())
        """,
        OTEL_SERVICE_NAME="shop",
    )
    assert done.stdout.split() == ["[]", "1", "False", "True"]


def test_a_second_call_neither_repeats_spans_nor_warns(collector):
    done = program(
        "telemetry.setup(); telemetry.setup(); work()",
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        OTEL_METRICS_EXPORTER="otlp",
    )
    assert (len(collector.spans), len(collector.metrics), done.stderr) == (1, 1, "")


def test_the_console_exporters_leave_standard_output_alone():
    done = program(
        "telemetry.setup(); work(); print('[1]')",
        OTEL_TRACES_EXPORTER="console",
        OTEL_METRICS_EXPORTER="console",
    )
    assert json.loads(done.stdout) == [1]
    assert '"name": "work"' in done.stderr
    assert '"name": "effort"' in done.stderr


def test_a_given_exporter_joins_the_applications_provider_once():
    done = program("""
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        trace.set_tracer_provider(TracerProvider())
        exporter = InMemorySpanExporter()
        telemetry.setup(exporter)
        telemetry.setup(exporter)
        work()
        print(telemetry.flush(), len(exporter.get_finished_spans()))
        """)
    assert (done.stdout.split(), done.stderr) == (["True", "1"], "")


def test_a_burst_of_50000_spans_survives_a_stalled_exporter():
    done = program("""
        import threading
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        burst_over = threading.Event()

        class Stalled(InMemorySpanExporter):
            def export(self, spans):
                burst_over.wait()
                return super().export(spans)

        telemetry.setup(exporter := Stalled())
        work(50_000)
        burst_over.set()
        print(telemetry.flush(), len(exporter.get_finished_spans()))
        """)
    assert done.stdout.split() == ["True", "50000"]


def test_a_flush_gives_up_at_the_first_failure_and_export_then_resumes():
    done = program(
        """
        from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
        from telemetry import _providers

        class Flaky(SpanExporter):
            up, tries_while_flushing = False, 0

            def export(self, spans):
                if not self.up:
                    flushing.wait()
                    self.tries_while_flushing += 1
                    raise ConnectionError("down")
                return SpanExportResult.SUCCESS

        import threading
        flushing = threading.Event()
        telemetry.setup(exporter := Flaky())
        work(100)
        processor = _providers._queues[0].processor
        force_flush = processor.force_flush
        processor.force_flush = lambda: (flushing.set(), force_flush())
        print(telemetry.flush(), exporter.tries_while_flushing)
        exporter.up = True
        work()
        print(telemetry.flush())
        """,
        OTEL_BSP_MAX_EXPORT_BATCH_SIZE="10",
    )
    assert done.stdout.split() == ["False", "1", "True"]
    assert done.stderr == "100 spans were not exported (ConnectionError: down).\n"


def test_a_dead_collector_costs_a_warning_and_not_the_exit_code():
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))  # ours, and not listening
        done = program(
            "telemetry.setup(); work(3)",
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{dead.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT="0.2",
        )
    assert "3 spans were not exported" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("variables", "fix"),
    [
        ({"OTEL_TRACES_EXPORTER": "jaeger"}, "'jaeger' is not installed.*one of: console, none"),
        ({"OTEL_METRICS_EXPORTER": "statsd"}, "set OTEL_METRICS_EXPORTER"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "install opentelemetry-exporter-otlp-proto-grpc"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "http/protobuf or grpc"),
    ],
)
def test_what_is_not_installed_is_an_error_that_names_the_fix(
    monkeypatch, collector, variables, fix
):
    monkeypatch.setattr("telemetry._setup._is_placeholder", lambda provider: True)
    for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, **variables}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=fix):
        telemetry.setup()


def test_the_command_exports_one_trace_with_every_request_and_keeps_its_json_clean(collector):
    document = ROOT / "examples" / "lighthouses.txt"
    with OpenAIProtocol() as server:
        done = run(
            Path(sys.executable).with_name("agent-turn"),
            *("summarize", document, "--json", "--model", "openai/test-model"),
            *("--api-base", server.url),
            OPENAI_API_KEY=KEY,
            OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
            OTEL_TRACES_EXPORTER="otlp,console",
        )
    assert json.loads(done.stdout)["points"]
    assert "invoke_workflow summarize" in done.stderr

    by_id = {span.span_id: span for span in collector.spans}
    (root,) = [span for span in collector.spans if span.parent_span_id not in by_id]
    assert (root.name, root.parent_span_id) == ("invoke_workflow summarize", b"")
    chats = [span for span in collector.spans if span.name.startswith("chat ")]
    assert len(chats) == len(server.requests) == attributes(root)["agent_turn.requests"]
    for chat in chats:
        assert chat.kind == chat.SPAN_KIND_CLIENT
        assert by_id[chat.parent_span_id].name.startswith("invoke_agent ")
        assert attributes(chat)["gen_ai.provider.name"] == "openai"
        assert attributes(chat)["gen_ai.response.id"] == "chatcmpl-1"
        assert attributes(chat)["server.address"] == "127.0.0.1"
    assert "lighthouse" in json.dumps(server.requests)
    assert "lighthouse" not in str(collector.spans)
    assert KEY not in str(collector.spans)
