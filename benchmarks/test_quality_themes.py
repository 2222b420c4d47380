"""The quality benchmark's tasks on BANKING77, on fakes."""

import pytest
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


def by_first_word(request):
    if "themes" in request.output_schema["properties"]:
        return {"themes": [{"name": one[0], "description": ""} for one in request.input["groups"]]}
    field = "theme" if "The themes are" in request.prompt.instructions else "category"
    items = request.input["items"].items()
    return {"answers": [{"item": int(n), field: text.split()[0]} for n, text in items]}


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
    assert [one.mean for one in scores] == pytest.approx([1, 1, 0.8, 0.1])
