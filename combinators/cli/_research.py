"""agent-turn research."""

from collections.abc import Sequence
from typing import Annotated

import typer

from agent_turn import Run
from combinators import recipes
from combinators.cli._flags import flag
from combinators.cli._input import Folders, Reader
from combinators.cli._models import MergeFlag
from combinators.cli._runner import GroupingRunner
from combinators.cli._terminal import note, show, show_entry, wrap
from combinators.documents._reading.content import cite


def research(
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="What you want to know.")],
    folders: Folders,
    *,
    breadth: Annotated[
        int,
        flag(
            None,
            "--breadth N",
            "The most searches into which the question, or one search, is split.",
            min=1,
        ),
    ] = 3,
    depth: Annotated[
        int,
        flag(
            None,
            "--depth N",
            "How many times searches are split again. With 0, only the question itself is "
            "searched for.",
            min=0,
        ),
    ] = 2,
    language: Annotated[
        str,
        flag(
            None,
            "--language NAME",
            "The language of the files, so that the forms of a word match each other. With "
            "none, words match only as they are spelt.",
        ),
    ] = "english",
    reader: Reader,
    runner: GroupingRunner,
    merge: MergeFlag,
) -> None:
    """Answer a question from your files, with sources.

    The model splits the question into searches of a keyword (BM25) index of the files, and reads
    only the best results. It prints an answer, the findings with their sources, and where sources
    agree or contradict each other. Each row of a table is a source of its own.

    \b
    agent-turn research "Why did we drop the queue?" notes/
    """
    merge_model = merge.chosen(runner)
    contents = reader.contents(folders, runner, rows_apart=True)

    def job() -> Run[recipes.Answer]:
        documents = [content.document for content in contents]
        index = recipes.KeywordIndex(documents, language=None if language == "none" else language)
        return recipes.research(
            question, retrieve=index, breadth=breadth, depth=depth, merge_model=merge_model
        )

    def findings(title: str, found: Sequence[recipes.Finding]) -> None:
        if found:
            show(f"\n{title}", bold=True)
        for finding in found:
            show_entry("- ", finding.text, f"({cite(finding.citations, contents)})")

    def for_people(answer: recipes.Answer) -> None:
        show(wrap(answer.summary), bold=True)
        findings("Findings", answer.findings)
        findings("Agreements", answer.agreements)
        if answer.contradictions:
            show("\nContradictions", bold=True)
        for dispute in answer.contradictions:
            sides = cite(dispute.one_side, contents), cite(dispute.other_side, contents)
            show_entry("- ", dispute.text, f"({' against '.join(sides)})")
        show()
        show(wrap(f"Searched for: {'; '.join(answer.searches)}"), dim=True)
        if answer.minor:
            note(f"Minor findings set aside: {len(answer.minor):,}. --json lists them.")

    runner.run(job, for_people)
