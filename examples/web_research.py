"""Research a question on the web. A retriever is any function from a query to documents.

    SEARXNG_URL=http://localhost:8080 python examples/web_research.py "Why do puffins migrate?"

This one asks your own SearXNG server, with `json` among its `search.formats`. For another search
API, change the request and the three field names.
"""

import json
import os
import sys
from urllib.parse import urlencode
from urllib.request import urlopen

from combinators.recipes import Document, research


def search_web(query: str) -> list[Document]:
    """It blocks, so `research` runs it in a thread. An async function works as well."""
    server = os.environ["SEARXNG_URL"].rstrip("/")
    with urlopen(
        f"{server}/search?{urlencode({'q': query, 'format': 'json'})}", timeout=30
    ) as reply:
        results = json.load(reply)["results"]
    return [
        Document(source=result["url"], text=f"{result['title']}\n\n{result['content']}")
        for result in results
        if result.get("content")
    ]


if __name__ == "__main__":
    if len(sys.argv) != 2 or "SEARXNG_URL" not in os.environ:
        sys.exit(__doc__)
    print(research(sys.argv[1], retrieve=search_web).wait().model_dump_json(indent=2))
