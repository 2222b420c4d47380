"""Combiners of which it is known whether they obey the laws."""

import operator
import random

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
