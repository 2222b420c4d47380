"""A semaphore that works across event loops and threads."""

import asyncio
import itertools
import threading
from collections import deque
from concurrent.futures import Future

_ranks = itertools.count()


class Gate:
    """Lets `size` holders in at a time, first come first served."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.rank = next(_ranks)
        """Whoever needs several gates takes them in one order, by rank, so none can deadlock."""
        self._free = size
        self._queue: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            ticket: Future[None] = Future()
            self._queue.append(ticket)
        try:
            await asyncio.wrap_future(ticket)
        except BaseException:
            if not ticket.cancel():  # The slot arrived together with the cancellation.
                self._release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def _release(self) -> None:
        with self._lock:
            while self._queue:
                ticket = self._queue.popleft()
                if ticket.set_running_or_notify_cancel():
                    ticket.set_result(None)
                    return
            self._free += 1
