"""A fold, checked and encoded for workers."""

import hashlib
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from agent_turn import UsageError
from agent_turn.extend import resolve_model, traceparent
from combinators._crossing import decode, encode, fingerprint
from combinators._folding import Folding
from combinators._steps import ABSENT
from combinators.cluster._jobs import JobsFile
from combinators.cluster._messages import Job, Names, Value
from combinators.cluster._units import Piece, cut


class Submission:
    def __init__(
        self, folding: Folding, combine: str, leaf: str | None, name: str, unit: int
    ) -> None:
        if folding.audit:
            raise UsageError("audit does not run on a cluster. Audit a sample on one machine.")
        self.name, self.jobs = name, JobsFile.named_in(combine, leaf)
        self._folding, self._unit, self._source = folding, unit, self.jobs.source_hash()
        self._model, kind = None, type(folding.items[0])
        with suppress(UsageError):  # With none named here, the workers' own model serves.
            self._model = resolve_model().name
        self._names = Names(
            combine=combine.rpartition(":")[2],
            leaf=leaf and leaf.rpartition(":")[2],
            item_type=kind.__name__ if leaf and issubclass(kind, BaseModel) else None,
        )
        item_type, self._value_type = self.jobs.types(self._names)
        self.items = [
            encode(x, item_type, f"Item {n}").decode() for n, x in enumerate(folding.items)
        ]
        options = [self.jobs.queue, *self._names.model_dump().values(), self._model, folding.skip]
        digest = hashlib.sha256(repr([*options, folding.shape, folding.fan_in, unit]).encode())
        for item in folding.items:
            digest.update(fingerprint(item).encode())
        self.fingerprint = digest.hexdigest()

    def job(self, run: str, attempt: int) -> Job:
        return Job(
            run=run,
            attempt=attempt,
            source=self._source,
            names=self._names,
            model=self._model,
            skip=self._folding.skip,
            traceparent=traceparent(),
        )

    def pieces(self) -> Piece:
        return cut(self._folding.announce(), self._unit)

    def conclude(self, root: Value) -> Any:
        value = ABSENT if root.data is None else decode(root.data, self._value_type, "The result")
        return self._folding.conclude(value)
