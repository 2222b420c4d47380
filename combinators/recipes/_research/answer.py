"""What `research` returns. Code makes every citation, from text that was retrieved."""

from pydantic import BaseModel, Field

from combinators.documents._document import Citation


class Finding(BaseModel):
    """One statement, and the sentences that it rests on."""

    text: str
    citations: list[Citation] = Field(min_length=1)


class Contradiction(BaseModel):
    """What is in dispute, and the sentences on each side. None is on both."""

    text: str
    one_side: list[Citation] = Field(min_length=1)
    other_side: list[Citation] = Field(min_length=1)


class Answer(BaseModel):
    """Without findings, `found` is false and code writes the summary, which says so."""

    question: str
    found: bool
    summary: str
    findings: list[Finding] = []
    agreements: list[Finding] = []
    """Each cites at least two different sources."""
    contradictions: list[Contradiction] = []
    sources: list[str] = []
    """Those that the findings cite."""
    searches: list[str] = []
    """Every query that went to the retriever."""
