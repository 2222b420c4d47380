"""How the time of a left fold with Distinct and Concat grows with its items. No model is asked."""

import time
from typing import Annotated

from pydantic import BaseModel

from combinators import Concat, Distinct, fold

SMALL, LARGE = 3_000, 30_000


class Seen(BaseModel):
    ids: Annotated[list[int], Distinct]
    lines: Annotated[list[str], Concat]


def seconds(count):
    parts = [Seen(ids=[n], lines=[str(n)]) for n in range(count)]
    began = time.process_time()
    assert fold(parts, Seen, shape="left").wait().ids == list(range(count))
    return time.process_time() - began


if __name__ == "__main__":
    seconds(100)
    times = [seconds(count) for count in (SMALL, LARGE, SMALL, LARGE, SMALL)]
    small, large = min(times[::2]), min(times[1::2])
    print(f"{SMALL:,} items: {small:.2f} s; {LARGE:,}: {large:.2f} s; ratio {large / small:.1f}")
