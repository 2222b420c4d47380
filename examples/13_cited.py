"""A combiner that cites: every claim comes with the sentences of the files that it rests on.

python examples/13_cited.py FILE_OR_FOLDER...
"""

import sys
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from combinators import Cited, Group, extractor, fold
from combinators.documents import excerpts, read


class Problem(BaseModel):
    """A problem that the text describes, in one short sentence."""

    text: str
    evidence: Cited


class Problems(BaseModel):
    """Merge these lists of problems. Join those that are about the same thing."""

    problems: Annotated[list[Problem], Group(max=5), Field(min_length=1)]


if __name__ == "__main__":
    documents = read(sys.argv[1:] or Path(__file__).with_name("lighthouses.txt"))
    found = fold(excerpts(documents), Problems, leaf=extractor(Problems)).wait()

    by_source = {document.source: document for document in documents}
    for problem in found.problems:
        print(problem.text)
        for citation in problem.evidence:
            line = by_source[citation.source].line(citation)
            print(f"  {citation.source}:{line}:", *citation.quote.split())
