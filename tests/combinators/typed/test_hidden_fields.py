"""No prompt or report holds what a class's own dump leaves out."""

import dataclasses
import enum
import json
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    SecretStr,
    create_model,
    field_serializer,
    model_serializer,
    model_validator,
)
from typing_extensions import TypedDict

from agent_turn import InputError, UsageError
from agent_turn.testing import RandomModel, ScriptedModel
from combinators import (
    ByKey,
    Concat,
    Count,
    Distinct,
    First,
    Group,
    Hidden,
    Shown,
    Sum,
    combiner,
    expander,
    extractor,
    fold,
)
from combinators.laws import check_laws

CARD = "4111111111111111"
Masked = Annotated[str, PlainSerializer(lambda card: "*" + card[-2:])]
Kept = Annotated[str, First]


def holder(annotation, **more):
    return create_model("Holder", x=annotation, text=(str, "note"), **more)


def serialized(annotation, *names, function=lambda self, value: "*"):
    validators = {"mask": field_serializer(*names or ["x"])(function)}
    return holder(annotation, __validators__=validators)


class Excluding(BaseModel):
    card: Kept = Field(exclude=True)
    name: str = "Ann"


class Opaque(BaseModel):
    card: Kept

    @model_serializer
    def nothing(self):
        return {}


@dataclasses.dataclass
class Plain:
    card: Annotated[str, Field(exclude=True)]


class Row(TypedDict):
    card: Masked


class User(BaseModel):
    name: str = "Ann"


class Login(User):
    card: str


def keyed(key):
    return Annotated[list[create_model("Entry", card=key, name=(str, "Ann"))], ByKey("card")]


Named = create_model("Named", n=(Annotated[int, Sum], 1), name=(str, "Ann"))
HIDING = {
    "exclude": (holder((Kept, Field(exclude=True))), CARD),
    "exclude_if": (holder((Kept, Field(exclude_if=bool))), CARD),
    "field_serializer": (serialized(Kept), CARD),
    "annotated": (holder(Annotated[Masked, First]), CARD),
    "secret": (holder(Annotated[SecretStr, First]), CARD),
    "model_serializer": (holder(Opaque), {"card": CARD}),
    "nested": (holder(Excluding), {"card": CARD}),
    "dataclass": (holder(Annotated[Plain, First]), Plain(CARD)),
    "typed dict": (holder(Annotated[Row, First, Shown]), {"card": CARD}),
    "subclass": (holder(User), Login(card=CARD)),
    "shown list": (holder(Annotated[list[Masked], Concat, Shown]), [CARD]),
    "shown and masked": (serialized(Annotated[list[str], Concat, Shown]), [CARD]),
    "shown dict": (holder(Annotated[dict[Masked, Annotated[Masked, First]], Shown]), {CARD: CARD}),
    "masked dict": (serialized(dict[str, Annotated[str, First, Shown]]), {CARD: CARD}),
    "dict key": (holder(dict[Masked, Named]), {CARD: {}}),
    "masked key": (holder(keyed(Masked)), [{"card": CARD}]),
    "excluded key": (holder(keyed((str, Field(exclude=True)))), [{"card": CARD}]),
    "Hidden key": (holder(keyed(Annotated[str, Hidden])), [{"card": CARD}]),
    "Hidden in Shown": (
        holder(Annotated[dict[str, create_model("Entry", card=Annotated[Kept, Hidden])], Shown]),
        {"a": {"card": CARD}},
    ),
    "group": (holder(Annotated[list[Excluding], Group(max=1)]), [{"card": CARD}]),
}


def sent(model):
    assert model.requests
    return json.dumps([request.messages for request in model.requests])


@pytest.mark.parametrize(("cls", "value"), HIDING.values(), ids=HIDING)
async def test_no_prompt_holds_what_the_dump_leaves_out(cls, value):
    model = RandomModel()
    await fold([cls(x=value)] * 3, combiner(cls, model=model))
    assert CARD not in sent(model)


async def test_hidden_fields_still_merge_and_a_follow_up_hides_them_too():
    class Pay(BaseModel):
        name: str
        salary: Annotated[int, Sum] = Field(exclude=True)
        cards: Annotated[list[str], Distinct] = Field(exclude=True)
        count: Annotated[int, Count("cards")] = Field(exclude=True)

    cls = create_model("Staff", x=Annotated[list[Pay], Group])
    grouping = {"groups": [], "assignment": {"e1": 1, "e2": 1}}
    model = ScriptedModel({"x": grouping}, {"x": {"g1": {"name": "both"}}})
    parts = [cls(x=[Pay(name=name, salary=31337, cards=[CARD], count=1)]) for name in "ab"]
    merged = await combiner(cls, model=model)(*parts)
    assert merged.x == [Pay(name="both", salary=62674, cards=[CARD], count=1)]
    assert not any(word in sent(model) for word in ("salary", "count", CARD))


@pytest.mark.parametrize(
    "cls",
    [
        holder((str, Field(exclude=True))),
        holder((str, Field(exclude_if=bool))),
        holder(Masked),
        holder(SecretStr),
        holder(list[Masked] | None),
        holder(dict[Masked, str]),
        holder(Plain),
        holder(Row),
        holder(list[serialized(str)]),
        holder(create_model("Open", __base__=Opaque, name=str)),
        serialized(str),
        serialized(Kept, "*"),
        serialized(Annotated[list[User], Group]),
        serialized(dict[str, Named]),
        serialized(date, function=lambda self, day: day.year),
    ],
)
def test_a_field_that_the_model_must_see_cannot_be_hidden(cls):
    with pytest.raises(UsageError, match=r"must see.*dump may leave"):
        combiner(cls)


async def test_a_serializer_that_only_formats_keeps_working():
    cls = serialized(date, function=lambda self, day: f"{day:%d/%m/%Y}")
    model = ScriptedModel({"x": "2024-05-06", "text": ""})
    merged = await combiner(cls, model=model)(cls(x=date(2024, 5, 6)), cls(x=date(2024, 1, 2)))
    assert merged.x == date(2024, 5, 6)
    assert [part["x"] for part in model.requests[0].input["parts"]] == ["06/05/2024", "02/01/2024"]


async def test_a_field_is_written_under_its_classes_config():
    colour = enum.Enum("colour", {"RED": "red"})
    cls = holder(Annotated[colour, First], __config__=ConfigDict(use_enum_values=True))
    await combiner(cls, model=(model := RandomModel()))(cls(x="red"), cls(x="red"))
    assert model.requests[0].input["merged"] == {"x": "red"}


async def test_a_default_of_another_type_is_still_shown():
    cls = holder((Annotated[Decimal, Sum], 0), tags=(list[str], ()))
    await combiner(cls, model=(model := RandomModel()))(cls(), cls(x="1.5"))
    assert model.requests[0].input["parts"][0] == {"x": "0", "text": "note", "tags": []}


async def test_a_reask_leaves_out_a_hidden_value_that_a_validator_quotes():
    class Checked(Excluding):
        @model_validator(mode="after")
        def is_named(self):
            if not self.name:
                raise ValueError(f"the holder of {self.card} needs a name")
            return self

    model = ScriptedModel({"name": ""}, {"name": "Bo"})
    await combiner(Checked, model=model)(Checked(card=CARD), Checked(card=CARD))
    assert "holder of (hidden) needs a name" in sent(model)


async def test_extractors_and_expanders_show_their_inputs_dump():
    model = RandomModel()
    await extractor(User, model=model)([Excluding(card=CARD)])
    await extractor(User, model=model)(Plain(CARD))
    await expander(Excluding, model=model)(Excluding(card=CARD), [Excluding(card=CARD)])
    assert CARD not in sent(model)


def test_a_subclass_that_hides_more_than_the_combiner_is_refused():
    class Shy(User):
        name: str = Field(exclude=True)

    with pytest.raises(InputError, match="Shy hides name"):
        fold([Shy(name="a")] * 2, combiner(User, model=RandomModel()))


async def test_a_private_attribute_is_refused_only_if_a_merge_would_reset_it():
    class Tagged(BaseModel):
        name: str = "a"
        _tag: str = PrivateAttr("")
        _loud: str

        def model_post_init(self, _):
            self._loud = self.name.upper()

    tagged, model = Tagged(), ScriptedModel({"name": "b"})
    assert (await combiner(Tagged, model=model)(tagged, tagged))._loud == "B"
    tagged._tag = "mine"
    for cls, part in ((Tagged, tagged), (holder(list[Tagged]), {"x": [tagged]})):
        with pytest.raises(InputError, match="reset _tag"):
            fold([part, part], combiner(cls, model=model))


class Wallet(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    cards: list[str] = Field(exclude=True)
    lock: type | range | None = None


def wallets(**more):
    return [Wallet(cards=[f"{CARD}{n}"], **more) for n in range(8)]


async def test_a_law_sees_a_hidden_field_and_its_report_does_not_show_it():
    report = await check_laws(lambda a, b: a, wallets(), laws=["retains", "commutative"])
    assert [(r.verdict, r.field) for r in report.values()] == [("violated", "cards")] * 2
    assert CARD not in f"{report} {report!r} {report['retains'].counterexample.left}"


async def test_a_note_on_an_error_hides_a_value_that_has_no_json():
    with pytest.raises(ZeroDivisionError) as caught:
        await check_laws(lambda a, b: 1 / 0, wallets(lock=range(1)))
    assert "raised on <Wallet>" in caught.value.__notes__[0]


def test_a_hidden_field_is_not_handed_to_a_distance():
    with pytest.raises(UsageError, match="dump hides"):
        check_laws(lambda a, b: a, wallets(), distance={"cards": lambda a, b: 0})
