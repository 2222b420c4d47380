"""Images and PDFs as values, in inputs and in tool results."""

import base64
import json
import pickle
from dataclasses import dataclass

import PIL.Image
import pytest
from pydantic import BaseModel, Field, ValidationError, computed_field, field_serializer
from sample_media import image, pdf, pdf_bytes, png, saved

from agent_turn import Image, InputError, Pdf, Reply, ToolCall, Turn, UsageError
from agent_turn.extend import to_data
from agent_turn.testing import FunctionModel, ScriptedModel

PHOTO, OTHER = image(1), image(2)


class Claim(BaseModel):
    note: str
    photo: Image


def sent(value, input_type=object):
    model = FunctionModel(lambda request: "ok")
    Turn(input_type, str, instructions="Look.", model=model)(value).wait()
    return model.requests[0]


BLANK = PIL.Image.new("RGB", (300, 20))
HEADERS = [
    ("png", png(300, 20)),
    ("gif", saved(BLANK, "GIF")),
    ("jpeg", saved(BLANK, "JPEG", progressive=True)),
    ("jpeg", saved(BLANK, "MPO", save_all=True, append_images=[BLANK.resize((16, 16))])),
    ("webp", saved(BLANK, "WEBP")),
    ("webp", saved(BLANK, "WEBP", lossless=True)),
]


@pytest.mark.parametrize(("kind", "data"), HEADERS, ids=range(len(HEADERS)))
def test_the_bytes_decide_the_type_and_size(kind, data):
    found = Image(data=data, media_type="image/bmp")
    assert (found.media_type, found.size) == (f"image/{kind}", (300, 20))


@pytest.mark.parametrize("data", [b"", b"<svg/>", png()[:18], b"\xff\xd8\xff\xe0\0\0", png(0, 0)])
def test_other_bytes_are_refused(data):
    with pytest.raises(ValidationError, match="PNG, JPEG, GIF or WebP"):
        Image(data=data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (png(), "not the bytes of a PDF"),
        (pdf_bytes()[:60], "damaged"),
        (pdf_bytes(0), "no pages"),
        (pdf_bytes(password="x"), "password"),
        (None, "No such file"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, data, cause):
    if data:
        (tmp_path / "a.pdf").write_bytes(data)
    with pytest.raises(InputError, match=rf"a\.pdf.*{cause}"):
        Pdf.of_file(tmp_path / "a.pdf")


def test_they_survive_json_and_pickle_and_print_no_bytes():
    for value in (Claim(note="n", photo=PHOTO), pdf(2)):
        assert type(value).model_validate_json(value.model_dump_json()) == value
        assert type(value).model_validate(value.model_dump(mode="json")) == value
        assert len(repr(value)) < 100
    assert pickle.loads(pickle.dumps(to_data(PHOTO))).media == PHOTO


@dataclass
class Box:
    inside: tuple[Image | Pdf | str, ...]


class Computed(BaseModel):
    @computed_field
    def photo(self) -> Image:
        return PHOTO


class Rewritten(BaseModel):
    claim: Claim

    @field_serializer("claim")
    def _write(self, claim):
        return [claim.model_dump(mode="json")]


class Captioned(Image):
    caption: str


@pytest.mark.parametrize(
    "value",
    [
        PHOTO,
        Claim(note="n", photo=PHOTO),
        {"a": [{"b": PHOTO}], "again": PHOTO},
        {PHOTO},
        Box(("text", PHOTO)),
        Computed(),
        Rewritten(claim=Claim(note="n", photo=PHOTO)),
        {"written before": to_data([PHOTO])},
    ],
    ids=range(8),
)
def test_an_image_anywhere_is_sent_once_and_named_in_the_data(value):
    request = sent(value, type(value))
    assert request.media == [PHOTO]
    assert PHOTO.name in json.dumps(request.input)
    assert base64.b64encode(PHOTO.data).decode() not in json.dumps(request.input)


def test_a_subclass_keeps_its_fields():
    request = sent(Captioned(data=PHOTO.data, caption="A door."))
    assert (request.input["caption"], request.media[0].data) == ("A door.", PHOTO.data)


def test_an_excluded_image_is_not_sent():
    class Private(BaseModel):
        shown: Image
        hidden: Image = Field(exclude=True)

    assert sent(Private(shown=PHOTO, hidden=OTHER)).media == [PHOTO]


def test_an_image_that_would_be_lost_is_refused():
    class Stringly(BaseModel):
        photo: Image

        @field_serializer("photo")
        def _write(self, photo):
            return photo.model_dump_json()

    for value in ({PHOTO: "a key"}, Stringly(photo=PHOTO)):
        with pytest.raises(InputError, match="a field of its own"):
            sent(value)


def test_a_text_may_mention_an_image_by_its_name():
    assert sent([f"See {PHOTO.name}.", PHOTO]).media == [PHOTO]


def test_a_path_in_place_of_the_data_points_to_of_file():
    with pytest.raises(ValidationError, match=r"Image\.of_file"):
        Image(data="door.jpg")


def test_a_string_is_never_opened(tmp_path):
    (path := tmp_path / "a.png").write_bytes(PHOTO.data)
    texts = [str(path), "http://127.0.0.1:9/a.png", PHOTO.name, PHOTO.model_dump(mode="json")]
    request = sent(texts)
    assert (request.input, request.media) == (texts, [])
    for photo in (str(path), {"data": str(path)}):
        with pytest.raises(InputError, match="photo"):
            sent({"note": "n", "photo": photo}, Claim)


def test_instructors_types_are_sent_as_media_without_their_path(tmp_path):
    from instructor.processing.multimodal import PDF, Audio
    from instructor.processing.multimodal import Image as Theirs

    (tmp_path / "a.png").write_bytes(PHOTO.data)
    (tmp_path / "a.pdf").write_bytes(pdf().data)

    class Form(BaseModel):
        photo: Theirs
        scan: PDF

    form = Form(photo=Theirs.from_path(tmp_path / "a.png"), scan=PDF.from_path(tmp_path / "a.pdf"))
    request = sent(form, Form)
    assert request.media == [PHOTO, pdf()]
    assert request.input == {"photo": PHOTO.name, "scan": pdf().name}
    with pytest.raises(InputError, match="nothing is fetched"):
        sent(Theirs(source="http://127.0.0.1:9/a.png", media_type="image/png"))
    with pytest.raises(InputError, match="Pass its bytes"):
        sent([Theirs(source=PHOTO.data, media_type="image/png")])
    with pytest.raises(InputError, match="no audio"):
        sent(Audio(source="a.wav", data="AAAA", media_type="audio/wav"))


def test_a_model_is_not_asked_to_write_an_image():
    model = ScriptedModel()
    with pytest.raises(UsageError, match="cannot write"):
        Turn(str, Claim, instructions="Draw.", model=model)("a door").wait()
    assert not model.requests


def test_a_tools_media_follow_all_the_results_of_its_step():
    def photograph() -> Image:
        return PHOTO

    def look_up() -> dict:
        return {"long": "x" * 60_000, "scan": OTHER}

    model = ScriptedModel(Reply((ToolCall("photograph", "{}"), ToolCall("look_up", "{}"))), "ok")
    Turn(str, str, instructions="Look.", model=model, tools=[photograph, look_up])("go").wait()
    *_, first, second, shown = model.requests[1].messages
    assert model.requests[1].media == [PHOTO, OTHER]
    assert (first["content"], shown["role"]) == (PHOTO.name, "user")
    assert second["content"].startswith(OTHER.name)
    assert "[Cut after" in second["content"]
    assert [block["type"] for block in shown["content"]].count("image_url") == 2
