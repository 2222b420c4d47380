"""Counting requests or tokens over a sliding window of time."""

import math
from collections import deque
from dataclasses import dataclass

REMEMBERED_ANSWERS = 100
"""How many of a task's latest answers its next one is judged by."""
MOST_TASKS = 20
"""Further ones count as one, or requests whose instructions all differ would each go alone."""

Task = tuple[str, int]
"""A model's name, and a hash of the instructions that it is given."""


@dataclass
class Use:
    """An amount that counts against a window until `expiry`."""

    expiry: float
    amount: int


class Window:
    """Allows at most `most` in any stretch of `seconds`."""

    def __init__(self, most: int, seconds: float) -> None:
        self.most, self._seconds = most, seconds
        self._uses: deque[Use] = deque()
        self._total = 0

    def wait(self, amount: int, now: float) -> float:
        """The seconds until there is room for `amount`."""
        while self._uses and self._uses[0].expiry <= now:
            self.correct(self._uses[0], 0)
            self._uses.popleft().expiry = -math.inf  # So that a late correction changes nothing.
        excess, until = self._total + amount - self.most, now
        for use in self._uses:
            if excess <= 0:
                break
            excess, until = excess - use.amount, use.expiry
        return until - now

    def enter(self, amount: int, now: float) -> Use:
        self._uses.append(use := Use(now + self._seconds, amount))
        self._total += amount
        return use

    def correct(self, use: Use, amount: int) -> None:
        if use.expiry != -math.inf:
            self._total += amount - use.amount
            use.amount = amount


class TokenWindow(Window):
    """Tokens are known only afterwards, so each estimate is raised by what earlier ones missed."""

    def __init__(self, most: int, seconds: float) -> None:
        super().__init__(most, seconds)
        self._missed: dict[Task, deque[int]] = {}

    def expected(self, task: Task, estimate: int) -> int:
        return min(estimate + max(self._missed.get(self._tracked(task), [0])), self.most)

    def reserved(self, task: Task, estimate: int) -> int:
        """Until a task has had one answer, its request holds the whole window, and goes alone."""
        return self.expected(task, estimate) if self._tracked(task) in self._missed else self.most

    def learn(self, task: Task, estimate: int, used: int) -> None:
        missed = self._missed.setdefault(self._tracked(task), deque(maxlen=REMEMBERED_ANSWERS))
        missed.append(max(used - estimate, 0))

    def _tracked(self, task: Task) -> Task:
        has_room = task in self._missed or len(self._missed) < MOST_TASKS
        return task if has_room else (task[0], 0)
