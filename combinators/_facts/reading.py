"""What a merged text makes of its parts: the facts that it keeps or denies, and new figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from combinators._facts.figures import figures, numbers_in
from combinators._facts.matching import THRESHOLD, Sentences, carriers, is_flipped, overlap
from combinators._facts.values import facts_at_stake, facts_of
from combinators._facts.words import words


@dataclass(frozen=True)
class Reading:
    facts: Sequence[str]
    """Those of the parts."""
    sentences: Sequence[str]
    """Those of the merged text."""
    carried: Mapping[str, str]
    """The sentence that carries each fact that was kept."""

    @property
    def lost(self) -> list[str]:
        return [fact for fact in self.facts if fact not in self.carried]

    @property
    def retention(self) -> float | None:
        return len(self.carried) / len(self.facts) if self.facts else None

    @property
    def is_reworded(self) -> bool:
        """Whether it has words of its own, so that a fact that seems lost may be paraphrased."""
        given = {word for fact in self.facts for word in words(fact).content}
        return any(not words(sentence).content <= given for sentence in self.sentences)

    def vanished(self) -> list[str]:
        """The lost facts that share no word with a spare sentence, which might reword them."""
        spare, gone = set(self.sentences) - set(self.carried.values()), []
        text = Sentences(self.sentences)
        for fact in self.lost:
            if rewording := next((one for one in text.near(fact) if one in spare), None):
                spare.remove(rewording)
            else:
                gone.append(fact)
        return gone

    def flipped(self) -> dict[str, str]:
        """The sentence that says the opposite of each lost fact, unless a part said so too."""
        text, found = Sentences(self.sentences), {}
        for fact in self.lost:
            for sentence in text.near(fact):
                if overlap(fact, sentence) >= THRESHOLD and is_flipped(fact, sentence):
                    sources = (other for other, by in self.carried.items() if by == sentence)
                    if not any(is_flipped(fact, other) for other in sources):
                        found[fact] = sentence
        return found

    def claims(self) -> set[object]:
        """What the text says, whatever its wording."""
        given = numbers_in("\n".join(self.facts))
        written = figures("\n".join(self.sentences))
        new = (figure.values[:1] for figure in written if not figure.is_in(given))
        return {*self.carried, *(("not", fact) for fact in self.flipped()), *filter(None, new)}


def unread(parts: Sequence[object], merged: object) -> Reading:
    """A reading with nothing carried yet, or with everything if the parts were only joined.

    Joined texts can run together, so that their facts would not be found one by one.
    """
    facts = list(dict.fromkeys(fact for part in parts for fact in facts_at_stake(part, merged)))
    if is_joined(parts, merged):
        return Reading(facts, facts, {fact: fact for fact in facts})
    return Reading(facts, facts_of(merged), {})


def is_joined(parts: Sequence[object], merged: object) -> bool:
    *given, whole = ("".join(x.split()) if isinstance(x, str) else None for x in (*parts, merged))
    return whole == "".join(filter(None, given))


def read(parts: Sequence[object], merged: object) -> Reading:
    """By the test of shared words."""
    blank = unread(parts, merged)
    return Reading(blank.facts, blank.sentences, carriers(blank.facts, blank.sentences))
