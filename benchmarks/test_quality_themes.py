"""The quality benchmark's tasks on BANKING77, on fakes."""

import pytest
from known_groups import knowing
from quality import rows, themes
from quality.scoring import Setting

from agent_turn import scope
from agent_turn.testing import FunctionModel


def test_splitting_raises_purity_and_joining_raises_inverse_purity():
    for groups, shares in [
        ([[0], [1], [2], [3]], (1, 0.5)),
        ([[0, 1, 2, 3]], (0.5, 1)),
        ([[0, 1, 2], [3]], (0.75, 0.75)),
    ]:
        assert (themes.purity(groups, "aabb"), themes.inverse_purity(groups, "aabb")) == shares


async def test_a_model_that_knows_the_categories_scores_one_and_chance_does_not(tmp_path):
    rows = [f'"kind{kind} line\n{n}",{kind}' for kind in range(9) for n in range(20)]
    (tmp_path / "banking77_train.csv").write_text("\n".join(["text,category", *rows]))
    with scope(model=knowing(lambda text: text.split()[0])):
        scores = await themes.score(Setting(tmp_path, samples=4))
    found = {(score.measure, score.method): score for score in scores}
    assert found["number of themes", "themes"].values == [5] * 4
    for measure in ("purity", "inverse purity"):
        assert found[measure, "themes"].values == [1] * 4
        assert len(found[measure, "Ward clusters"].values) == 4
        assert found[measure, "chance"].mean == pytest.approx(0.35, abs=0.03)


async def test_the_clusters_follow_the_embedder_if_there_is_one():
    class ByLength:
        async def embed(self, texts):
            return [[1, len(text)] for text in texts]

    texts = ["card", "cash", "card card card", "cash cash cash"]
    assert await themes.clusters(texts, 2) == [[0, 2], [1, 3]]
    with scope(embedder=ByLength()):
        assert await themes.clusters(texts, 2) == [[0, 1], [2, 3]]


async def test_rows_are_scored_for_each_size_of_batch(tmp_path):
    def loses_its_place(request):
        if isinstance(request.input, str):
            return {"category": request.input.split()[0]}
        kinds = [text.split()[0] for text in request.input["items"].values()]
        said = kinds[:20] + ["b" if kind == "a" else "a" for kind in kinds[20:]]
        return {"answers": [{"item": n, "category": one} for n, one in enumerate(said, 1)]}

    lines = [f"{kind} {n},{kind}" for kind in "abcdefghij" for n in range(10)]
    (tmp_path / "banking77_train.csv").write_text("\n".join(["text,category", *lines]))
    with scope(model=FunctionModel(loses_its_place)):
        scores = await rows.score(Setting(tmp_path, short=False, seed=0))
    assert [one.mean for one in scores] == pytest.approx([1, 1, 0.8, 1, 0.1])
