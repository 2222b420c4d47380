"""A jobs file whose fold needs a finish. Its model keeps a log in the folder $FINISH_FOLDER."""

import os
from pathlib import Path
from typing import Annotated

from known_groups import kind_of, knowing
from pydantic import BaseModel, Field, model_validator

from agent_turn import ProviderError
from agent_turn.testing import FunctionModel
from combinators import Count, Distinct, Group, Once, Sum, combiner


class Theme(BaseModel):
    name: str
    ids: Annotated[set[int], Distinct]
    count: Annotated[int, Count("ids")] = 0


class Site(BaseModel):
    themes: Annotated[list[Theme], Group(max=1, rest="minor")]
    minor: list[Theme] = []
    gist: Annotated[str, Once] = ""


class Report(BaseModel):
    total: Annotated[int, Sum]
    themes: Annotated[list[Theme], Group, Field(max_length=3)]
    sites: dict[str, dict[int, Site]] = {}
    overview: Annotated[str, Once, Field(min_length=2)] = ""

    @model_validator(mode="after")
    def is_short(self):
        assert len(self.themes) <= 3
        return self


def read(number: int) -> Report:
    if number < 0:
        raise ValueError("Unreadable.")
    themes = [Theme(name=f"{'abc'[number % 3]} {number}", ids={number})]
    return Report(total=1, themes=themes, sites={"north": {number % 2: Site(themes=themes)}})


def respond(request):
    """The last request of a finish fails for as long as the folder has a file named "down"."""
    folder = Path(os.environ["FINISH_FOLDER"])
    with (folder / "log").open("a") as log:
        print(kind_of(request), file=log)
    if "overview" in request.output_schema["properties"] and (folder / "down").exists():
        raise ProviderError("Refused.", status=400)
    return knowing(lambda text: text[0])._respond(request)


merge = combiner(Report, model=FunctionModel(respond, identity="finishing"), fan_in=3)
