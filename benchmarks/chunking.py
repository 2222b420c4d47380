"""Does the time to chunk a text grow in line with its length? Exits with 1 if it does not."""

import sys
import time
import timeit

from combinators.recipes import chunk

SENTENCES = {"with spaces": "The lamp was lit at dusk. ", "without spaces": "東京の灯台。"}
CHARACTERS, MOST = 100_000, 13


def timed(sentence, characters):
    text = sentence * (characters // len(sentence))
    return min(timeit.repeat(lambda: chunk(text), timer=time.process_time, repeat=3, number=1))


if __name__ == "__main__":
    ratios = []
    for kind, sentence in SENTENCES.items():
        small, large = timed(sentence, CHARACTERS), timed(sentence, 10 * CHARACTERS)
        ratios.append(large / small)
        print(f"{kind:15} {small:6.2f} s, ten times the text {large:6.2f} s: {large / small:.1f}")
    sys.exit(max(ratios) > MOST)
