"""The exporters that the standard OTEL_* variables ask for."""

import os
import sys
from importlib.metadata import entry_points
from typing import Any, Literal

from agent_turn import UsageError

Signal = Literal["traces", "metrics"]

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_PACKAGES = {
    "otlp_proto_grpc": "opentelemetry-exporter-otlp-proto-grpc",
    "prometheus": "opentelemetry-exporter-prometheus",
    "zipkin_json": "opentelemetry-exporter-zipkin-json",
}
_TIMEOUT = 5  # seconds; half the SDK's, as it is also how long a dead collector delays the exit


def variable(*names: str) -> str:
    """The first of these OTEL_ variables that is set, or an empty string."""
    return next(filter(None, (os.environ.get(f"OTEL_{n.upper()}", "").strip() for n in names)), "")


def exporters(signal: Signal) -> list[Any]:
    """Build each exporter that is asked for. Raises UsageError for one that is not installed."""
    return [_build(signal, name) for name in _names(signal)]


def _names(signal: Signal) -> list[str]:
    endpoint = variable(f"exporter_otlp_{signal}_endpoint")
    if signal == "traces":
        # The shared endpoint turns on traces only: Jaeger answers metrics with an error.
        endpoint = endpoint or variable("exporter_otlp_endpoint")
    asked = variable(f"{signal}_exporter").lower() or ("otlp" if endpoint else "none")
    names = [name.strip() for name in asked.split(",")]
    names = [_otlp(signal) if name == "otlp" else name for name in names]
    return [name for name in dict.fromkeys(names) if name not in ("", "none")]


def _otlp(signal: Signal) -> str:
    protocol = variable(f"exporter_otlp_{signal}_protocol", "exporter_otlp_protocol")
    try:
        return _OTLP[protocol.lower() or "http/protobuf"]
    except KeyError:
        raise UsageError(
            f"The OTLP protocol {protocol!r} is not supported. "
            "Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or grpc."
        ) from None


def _build(signal: Signal, name: str) -> Any:
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    if name not in installed.names:
        choices = ", ".join(sorted({*installed.names, "none"}))
        fix = f"set OTEL_{signal.upper()}_EXPORTER to one of: {choices}"
        if name in _PACKAGES:
            fix = f"run `pip install {_PACKAGES[name]}`, or {fix}"
        raise UsageError(f"The {signal} exporter {name!r} is not installed: {fix}.")
    try:
        return installed[name].load()(**_options(signal, name))
    except ValueError as error:
        raise UsageError(f"An OTEL_* variable for the {name} exporter is wrong: {error}") from error


def _options(signal: Signal, name: str) -> dict[str, Any]:
    if name == "console":
        return {"out": sys.stderr}  # standard output belongs to the program's results
    if name in _OTLP.values():
        chosen = variable(f"exporter_otlp_{signal}_timeout", "exporter_otlp_timeout")
        return {} if chosen else {"timeout": _TIMEOUT}
    if name == "zipkin_json":
        return {} if variable("exporter_zipkin_timeout") else {"timeout": _TIMEOUT}
    return {}
