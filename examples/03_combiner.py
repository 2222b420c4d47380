"""A Pydantic model as a combiner: code merges the fields with rules, and the model the rest."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from combinators import Distinct, Max, Sum, fold


class Survey(BaseModel):
    """Merge bird surveys from neighbouring days into one."""

    birds: Annotated[int, Sum]
    species: Annotated[list[str], Distinct]
    wind: Annotated[Literal["calm", "breeze", "gale"], Max]
    notes: Annotated[str, Field(max_length=200)]


DAYS = [
    Survey(birds=12, species=["puffin", "gannet"], wind="calm", notes="Puffins are nesting."),
    Survey(birds=3, species=["gannet"], wind="gale", notes="A storm kept most birds away."),
    Survey(birds=27, species=["tern", "puffin"], wind="breeze", notes="The first terns arrived."),
]

if __name__ == "__main__":
    print(fold(DAYS, Survey).wait().model_dump_json(indent=2))
