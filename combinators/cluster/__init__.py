"""Folds beyond one process: subtrees as work on DBOS queues over PostgreSQL.

Only DBOS's open-source library is used. It opens no port and contacts no hosted service.

What limits a large fold follows from arithmetic, and is not measured. A million items of 1 KB, with
one request each and a fan-in of 8, take 1.14 million requests. At a quota of 10,000 a minute that
is 1.9 hours. If a request takes 5 s, 830 are in flight, which two or three workers with
`--concurrency 400` can serve. The coordinator's memory and the database each hold about 2 GB.

With no quota, the next limit is the run's one row in PostgreSQL, which each request updates as it
ends: at 1 ms a commit, that allows 1,000 requests a second. Slices that are folded under run ids of
their own have a row each, so they lift this limit as well as that of memory.
"""

from combinators.cluster._cluster import Cluster
from combinators.cluster._messages import WorkerError

__all__ = ["Cluster", "WorkerError"]
