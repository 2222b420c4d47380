"""What `research` returns. Code makes every citation, from text that was retrieved."""

from pydantic import BaseModel, Field

from combinators.documents import Citation


class Finding(BaseModel):
    """One statement, and the sentences that it rests on."""

    text: str
    """The statement, in the model's words."""
    citations: list[Citation] = Field(min_length=1)
    """Retrieved sentences, copied by code. That they support `text` is the model's judgement."""


class Contradiction(BaseModel):
    """What is in dispute, and the sentences on each side. None is on both."""

    text: str
    """The dispute, in the model's words."""
    one_side: list[Citation] = Field(min_length=1)
    """The sentences that say one thing."""
    other_side: list[Citation] = Field(min_length=1)
    """The sentences that conflict with those."""


class Answer(BaseModel):
    """Without findings, `found` is false and code writes the summary, which says so."""

    question: str
    """The question that was asked."""
    found: bool
    """Whether there are any findings."""
    summary: str
    """The answer in a few sentences, or else whether nothing was retrieved or nothing relevant."""
    findings: list[Finding] = []
    """What the results say on the question: the `max_findings` statements that matter most."""
    minor: list[Finding] = []
    """The other findings: those beside the question, and those that there was no room for."""
    agreements: list[Finding] = []
    """Up to five statements, each of which cites at least two different sources."""
    contradictions: list[Contradiction] = []
    """Up to five points on which the retrieved sentences conflict."""
    sources: list[str] = []
    """The sources that the findings cite."""
    searches: list[str] = []
    """Every query that went to the retriever."""
