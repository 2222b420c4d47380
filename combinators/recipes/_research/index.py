"""A retriever over your own documents: BM25, by tantivy, in memory."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self, Unpack

from agent_turn import InputError
from agent_turn.extend import require_count
from combinators.documents import Document, Excerpt, ReadOptions, excerpts, read
from combinators.documents._document import check_documents
from combinators.documents._reading import File
from combinators.recipes._research.terms import analyzer, searchable

PASSAGE_SIZE = 1500


class KeywordIndex:
    """Call it with a query for the `k` passages that match best. Safe to share among threads.

    `language` chooses the stemmer and the stop words; with None, words match as they are spelt.
    """

    def __init__(
        self,
        documents: str | Document | Iterable[str | Document],
        *,
        k: int = 5,
        language: str | None = "english",
    ) -> None:
        import tantivy

        require_count("k", k, 1)
        self._k = k
        self._analyzer = analyzer(language)
        self.documents = {one.source: one for one in check_documents(documents)}
        """By source, so that `documents[citation.source].locate(citation)` gives a page."""
        self._passages = excerpts(self.documents.values(), PASSAGE_SIZE)
        fields = tantivy.SchemaBuilder().add_integer_field("number", stored=True)
        self._schema = fields.add_text_field("text", tokenizer_name="terms").build()
        index = tantivy.Index(self._schema)
        index.register_tokenizer("terms", self._analyzer)
        writer = index.writer(num_threads=1)  # More would break ties differently each time.
        for number, passage in enumerate(self._passages):
            text = searchable(f"{passage.table_header}\n{passage.text}")
            writer.add_document(tantivy.Document(number=number, text=text))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    @classmethod
    def of_folder(
        cls,
        folder: str | os.PathLike[str],
        *,
        k: int = 5,
        language: str | None = "english",
        **options: Unpack[ReadOptions],
    ) -> Self:
        """Index the files under `folder` as the command would, each cited by its path from there.

        Credentials are left out, and so is what git ignores unless `gitignore` is False. Whatever
        is left out is logged as a warning. `options` are those of `read`.
        """
        root = Path(folder).absolute()
        if not root.is_dir():
            raise InputError(f"{folder} is not a folder.")
        documents = [
            one.model_copy(update={"source": _relative(one.source, root)})
            for one in read(root, rows=True, **options)
        ]
        return cls(documents, k=k, language=language)

    def __call__(self, query: str) -> list[Excerpt]:
        """The best passages first. Any text is a query: no character is an operator."""
        from tantivy import Occur, Query

        terms = dict.fromkeys(self._analyzer.analyze(searchable(query)))
        any_term = [(Occur.Should, Query.term_query(self._schema, "text", term)) for term in terms]
        hits = self._searcher.search(Query.boolean_query(any_term), self._k).hits
        return [self._passages[self._searcher.doc(address)["number"][0]] for _, address in hits]


def _relative(name: str, root: Path) -> str:
    return Path(name).relative_to(File(root).name).as_posix()
