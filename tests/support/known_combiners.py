"""Combiners of which it is known whether they obey the laws."""

import operator
import random
import re
from typing import Annotated

from pydantic import BaseModel

from combinators import Group, Sum
from combinators.laws import check_laws

OPTIONS = {"max_calls": 400, "tolerance": 0.01}
SIGMA = 0.05


def floats(rng):
    return [rng.random() for _ in range(100)]


def sets(rng):
    return [set(rng.sample(range(1000), 10)) for _ in range(100)]


def noisy(function):
    return lambda rng: lambda a, b: function(a, b) + rng.gauss(0, SIGMA)


def exact(function):
    return lambda rng: function


def rarely_wrong(rng):
    """Each of a triple's four merges errs one time in 78, so one triple in twenty fails."""
    salt = rng.random()
    return lambda a, b: a + b + (random.Random(f"{salt} {a} {b}").random() < 1 - 0.95**0.25)


def dropping(share):
    return lambda rng: lambda a, b: {x for x in sorted(a | b) if rng.random() >= share}


CASES = {
    "noisy a + b": (noisy(operator.add), floats),
    "noisy max": (noisy(max), floats),
    "noisy (a + b) / 2": (noisy(lambda a, b: (a + b) / 2), floats),
    "noisy a + 0.8b": (noisy(lambda a, b: a + 0.8 * b), floats),
    "wrong on 5% of triples": (rarely_wrong, floats),
    "exact a + b": (exact(operator.add), floats),
    "exact a - b": (exact(operator.sub), floats),
    "a constant": (exact(lambda a, b: 0.5), floats),
    "a noisy constant": (noisy(lambda a, b: 0.5), floats),
    "a union that drops 80%": (dropping(0.8), sets),
    "a union that drops 5%": (dropping(0.05), sets),
}


def check(name, seed, **options):
    make_combiner, make_samples = CASES[name]
    rng = random.Random(f"{name} {seed}")
    return check_laws(make_combiner(rng), make_samples(rng), seed=seed, **OPTIONS, **options).wait()


# Each fact in three wordings, with synonyms, inflections and changes of voice, and last in
# a free paraphrase that shares next to no words with them.
WORDINGS = [
    (
        "Puffins are nesting on the north cliff",
        "The northern cliff has puffin nests",
        "Puffins breed on the north rock face",
        "Sea parrots raise young up on the crags",
    ),
    (
        "A storm kept most birds away",
        "Stormy weather drove the birds off",
        "Few birds came because of a storm",
        "Bad weather left the skies empty",
    ),
    (
        "The first terns arrived on Monday",
        "Monday saw the first tern arrivals",
        "Terns turned up on Monday",
        "Sea swallows showed up as the week began",
    ),
    (
        "The ferry did not sail",
        "The ferry never sailed",
        "The boat did not sail",
        "No boat made the crossing",
    ),
    (
        "Volunteers ringed 48 gannet chicks",
        "48 young gannets were ringed",
        "Helpers put rings on 48 gannets",
        "Helpers tagged 48 young seabirds",
    ),
    (
        "Fog hid the lighthouse until noon",
        "The lighthouse was hidden by fog all morning",
        "Mist covered the lighthouse until midday",
        "Morning mist covered the beacon",
    ),
    (
        "The warden repaired the east fence",
        "The eastern fence was mended by the warden",
        "Repairs were made to the east fence",
        "Our ranger mended a boundary",
    ),
    (
        "No rats were found in the traps",
        "The traps caught no rats",
        "Trapping found no rodents",
        "No rodents got caught",
    ),
    (
        "A peregrine hunted over the colony",
        "The colony was hunted by a falcon",
        "A peregrine was seen hunting",
        "A falcon chased prey overhead",
    ),
    (
        "Seals hauled out on the shingle beach",
        "Seals rested on the beach",
        "The shingle beach was full of resting seals",
        "Sea mammals lay along the shore",
    ),
    (
        "The generator used 17 litres of diesel",
        "17 litres of fuel went into the generator",
        "Diesel use came to 17 litres",
        "We burnt 17 l of fuel",
    ),
    (
        "Visitors left litter near the jetty",
        "Rubbish was left at the jetty by tourists",
        "Visitors littered the landing stage",
        "Tourists dropped rubbish by the pier",
    ),
    (
        "Sand eels are scarce this season",
        "There is a shortage of sand eels",
        "Sand eel stocks are low this year",
        "Small bait fish have become rare",
    ),
    (
        "The radio mast is not working",
        "The radio mast does not work",
        "The radio aerial is not working",
        "Our antenna will not function",
    ),
    (
        "Fulmars laid 230 eggs",
        "230 fulmar eggs have been laid",
        "Fulmars produced 230 eggs",
        "Petrels produced a clutch total of 230",
    ),
    (
        "An oil slick drifted past the headland",
        "Oil was drifting by the headland",
        "A patch of oil floated past the cape",
        "Spilt fuel floated by the cape",
    ),
    (
        "Kittiwakes abandoned the lower ledges",
        "The lower ledges were deserted by kittiwakes",
        "Kittiwakes quit the low shelves",
        "Small gulls quit the bottom shelves",
    ),
    (
        "Two students mapped the burrows",
        "The burrows were mapped by a pair of students",
        "Students charted the burrows",
        "Undergraduates charted the holes",
    ),
    (
        "The well ran dry in August",
        "August dried up the well",
        "In August the spring was running dry",
        "Our water source failed late in summer",
    ),
    (
        "Skuas stole food from the guillemots",
        "Guillemots were robbed by skuas",
        "Skuas were stealing the guillemots' catch",
        "Pirate birds robbed the auks",
    ),
    (
        "Rabbits damaged the vegetable garden",
        "The vegetables suffered rabbit damage",
        "Rabbits ruined the garden",
        "Hares ruined our crops",
    ),
    (
        "The supply flight cost 950 pounds",
        "Flying in supplies cost £950",
        "950 pounds were paid for the flight",
        "Air delivery came to £950",
    ),
    (
        "Shags did not return to the cave",
        "The shags never returned to their cave",
        "Shags did not come back to the cave",
        "Cormorants never came back",
    ),
    (
        "A minke whale surfaced in the bay",
        "A whale was surfacing in the bay",
        "The bay had a visit from a minke",
        "A cetacean rose offshore",
    ),
]
JOINTS = [". ", ". ", ", and ", "; ", ", while ", ". Also, "]


def notes(rng):
    return [f"{first}." for first, *_ in WORDINGS]


def rewording(rng, freely=0.0):
    """Keeps every fact, in a wording and an order of chance, and fuses some of the sentences."""

    def merge(a, b):
        facts = [ways for ways in WORDINGS if any(way in a + b for way in ways)]
        kept = [free if rng.random() < freely else rng.choice(near) for *near, free in facts]
        first, *others = rng.sample(kept, len(kept))
        return first + "".join(rng.choice(JOINTS) + other for other in others) + "."

    return merge


def rewording_alike(rng):
    """As a model at temperature 0 does, it rewords the same parts in the same way each time."""
    salt = rng.random()
    return lambda a, b: rewording(random.Random(f"{salt} {a} {b}"))(a, b)


def rewording_and(spoil):
    def make(rng):
        merge = rewording(rng)
        return lambda a, b: spoil(merge(a, b))

    return make


def shuffling_and(spoil):
    return lambda rng: lambda a, b: spoil(" ".join(rng.sample([a, b], 2)))


def flip(text):
    return text.replace(" not ", " ", 1)


def miscount(text):
    return re.sub(r"\d+", lambda figure: str(int(figure[0]) + 1), text, count=1)


def ends(a, b):
    return f"{a.split()[0]} {b.split()[-1]}"


class Topic(BaseModel):
    name: str
    count: Annotated[int, Sum] = 1


class Topics(BaseModel):
    topics: Annotated[list[Topic], Group(max=10)]


def topics(rng):
    return [Topics(topics=[Topic(name=note)]) for note in notes(rng)]


def lump(a, b):
    """One entry, whose name even keeps every fact."""
    given = a.topics + b.topics
    name, count = " ".join(one.name for one in given), sum(one.count for one in given)
    return Topics(topics=[Topic(name=name, count=count)])


PROSE = {
    "rewords and reorders": (rewording, notes),
    "the same, one fact in 8 freely": (lambda rng: rewording(rng, 1 / 8), notes),
    "rewords, deterministically": (rewording_alike, notes),
    "keeps the first and last word": (exact(ends), notes),
    "lumps a Group into one entry": (exact(lump), topics),
    "flips a not": (shuffling_and(flip), notes),
    "changes a figure": (shuffling_and(miscount), notes),
    "rewords, and flips a not": (rewording_and(flip), notes),
    "rewords, and changes a figure": (rewording_and(miscount), notes),
}


def check_prose(name, seed, **options):
    make_combiner, make_samples = PROSE[name]
    rng = random.Random(f"{name} {seed}")
    return check_laws(make_combiner(rng), make_samples(rng), seed=seed, **options).wait()
