"""A fake model that knows which entries belong together, and answers each request of a finish."""

import random
import re
from collections import Counter

from agent_turn.testing import FunctionModel, invent


def kind_of(request):
    """Which step of a finish a request is, or None for any other request."""
    data = request.input if isinstance(request.input, dict) else {}
    fields = request.output_schema["properties"]
    if "finished" in data:
        return "once"
    if "entries" not in data:
        return None
    if "alone" in fields or "groups" in fields:
        return "same" if "alone" in fields else "name"
    if "entry_numbers" in fields:
        return "choose"
    return "place" if "themes" in data else "word"


def text_of(shown):
    """An entry's first text, without the guess at its theme."""
    while isinstance(shown, dict | list):
        shown = next(iter(shown.values() if isinstance(shown, dict) else shown))
    return re.sub(r" \[[^]]*\]$", "", shown) if isinstance(shown, str) else shown


def knowing(thing, *, theme=None, is_trivia=lambda text: False, other=None, identity=None):
    """`thing(text)` is equal for entries that are the same, and `theme(text)` for one theme's.

    `other(request)` answers what is no step of a finish. By default that is done at random.
    """
    theme = theme or thing
    named = {}

    def thing_of(shown):
        return named.get(text_of(shown)) or thing(text_of(shown))

    def theme_of(shown):
        texts = map(text_of, shown) if isinstance(shown, list) else [text_of(shown)]
        return Counter(named.get(text) or theme(text) for text in texts).most_common(1)[0][0]

    def grouped(entries, key):
        groups = {}
        for number, shown in enumerate(entries.values(), 1):
            groups.setdefault(key(shown), []).append(number)
        return groups

    def same(request):
        entries = request.input["entries"]
        groups = grouped(entries, thing_of).values()
        answer = {
            "groups": [group(request, own) for own in groups if len(own) > 1],
            "alone": [own[0] for own in groups if len(own) == 1],
        }
        if "trivia" in request.output_schema["properties"]:
            numbered = enumerate(entries.values(), 1)
            answer["trivia"] = [n for n, shown in numbered if is_trivia(text_of(shown))]
        return {name: answer[name] for name in request.output_schema["properties"]}

    def group(request, numbers):
        best = request.output_schema["$defs"]["Group"]["properties"].get("best")
        if best is None:
            return {"entry_numbers": numbers}
        return {"entry_numbers": numbers, "best": numbers[0]}

    def word(request):
        keys = {label: theme_of(shown) for label, shown in request.input["entries"].items()}
        named.update({str(key): key for key in keys.values()})
        return {label: {"name": str(k), "description": f"On {k}."} for label, k in keys.items()}

    def name(request):
        groups = grouped(request.input["entries"], theme_of)
        most = request.output_schema["properties"]["groups"]["maxItems"]
        largest = sorted(groups, key=lambda key: -len(groups[key]))[:most]
        return {"groups": [group(request, groups[key]) for key in largest]}

    def place(request):
        choices = request.output_schema["$defs"]["Theme"]
        choices = choices.get("enum") or [choices["const"]]
        themes = request.input["themes"]
        names = {theme_of(shown or name): name for name, shown in themes.items()}
        entries = request.input["entries"].items()
        return {label: names.get(theme_of(shown), choices[-1]) for label, shown in entries}

    def choose(request):
        most = request.output_schema["properties"]["entry_numbers"]["maxItems"]
        return {"entry_numbers": list(range(1, min(most, len(request.input["entries"])) + 1))}

    def at_random(request):
        return invent(request.output_schema, random.Random(str(request.messages)))

    steps = {"same": same, "name": name, "place": place, "word": word, "choose": choose}
    steps["once"] = at_random
    return FunctionModel(
        lambda request: steps.get(kind_of(request), other or at_random)(request), identity=identity
    )
