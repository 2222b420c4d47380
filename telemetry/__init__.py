"""What an application does with a run: send its spans and metrics somewhere."""

from telemetry._setup import flush, setup

__all__ = ["flush", "setup"]
