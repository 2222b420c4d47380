"""The quality benchmark's task for `themes`, on fakes."""

import pytest
from quality import themes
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


def by_first_word(request):
    if "themes" in request.output_schema["properties"]:
        return {"themes": [{"name": one[0], "description": ""} for one in request.input["groups"]]}
    words = [text.split()[0] for text in request.input["items"].values()]
    return dict(zip(request.output_schema["properties"], words, strict=True))


async def test_a_model_that_knows_the_categories_scores_one_and_chance_does_not(tmp_path):
    rows = [f'"kind{kind} line\n{n}",{kind}' for kind in range(9) for n in range(20)]
    (tmp_path / "banking77_train.csv").write_text("\n".join(["text,category", *rows]))
    with scope(model=FunctionModel(by_first_word)):
        scores = await themes.score(Setting(tmp_path, short=False, seed=0))
    found = {(score.measure, score.method): score for score in scores}
    assert found["number of themes", "themes"].values == [5, 5, 5]
    for measure in ("purity", "inverse purity"):
        assert found[measure, "themes"].values == [1, 1, 1]
        assert found[measure, "chance"].mean == pytest.approx(0.35, abs=0.03)
