"""What an application does with a run: export its spans, watch it, and write a report on it."""

from telemetry._report import ReportPage, report
from telemetry._setup import flush, setup
from telemetry._watch import watch

__all__ = ["ReportPage", "flush", "report", "setup", "watch"]
