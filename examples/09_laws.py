"""The same surveys merged as prose and as ruled fields, and how far each drifts with the grouping.

It makes up to 240 requests, on the embedded model unless AGENT_TURN_MODEL names another.
"""

import os
import random
from typing import Annotated

from pydantic import BaseModel, Field

from agent_turn import Local, scope
from combinators import Distinct, Sum
from combinators.laws import check_laws


class Prose(BaseModel):
    """Merge the bird surveys. Give the total number of birds, and name every species."""

    text: Annotated[str, Field(max_length=120)]


class Ruled(BaseModel):
    birds: Annotated[int, Sum]
    species: Annotated[set[str], Distinct]


rng = random.Random(0)
SPECIES = ["puffins", "gannets", "terns", "shags", "fulmars", "razorbills", "eiders", "skuas"]
SURVEYS = [(rng.randint(2, 30), rng.choice(SPECIES)) for _ in range(24)]
AS_PROSE = [Prose(text=f"We saw {birds} birds: {species}.") for birds, species in SURVEYS]
AS_FIELDS = [Ruled(birds=birds, species={species}) for birds, species in SURVEYS]


def compare() -> None:
    for combiner, samples in ((Prose, AS_PROSE), (Ruled, AS_FIELDS)):
        run = check_laws(combiner, samples, max_calls=240)
        print(f"{combiner.__name__}\n{run.wait()}\n{run.snapshot().usage.requests} requests\n")


if __name__ == "__main__":
    embedded = Local("HuggingFaceTB/SmolLM2-135M-Instruct", temperature=0.7)
    with scope(model=os.environ.get("AGENT_TURN_MODEL") or embedded):
        compare()
