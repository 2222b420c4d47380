"""Folds beyond one process: subtrees as work on DBOS queues over PostgreSQL."""

from combinators.cluster._cluster import Cluster
from combinators.cluster._messages import WorkerError

__all__ = ["Cluster", "WorkerError"]
