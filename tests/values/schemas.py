"""Generated schemas, each with values that fit it, and a model of which of those can come back."""

import base64
import dataclasses
import ipaddress
import itertools
import json
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import msgspec
import pydantic
import pydantic.dataclasses
from hypothesis import strategies as st
from typing_extensions import TypedDict

BY_MSGSPEC = ("dataclass", "TypedDict", "Struct")
BY_PYDANTIC = ("model", "pydantic dataclass")
_numbers = itertools.count()


class Sample(NamedTuple):
    value: Any
    """As a row holds it."""
    given: Any
    """As a dict row or a mapping of fields gives it."""
    is_lost: bool = False
    """Whether it cannot come back."""


class Type(NamedTuple):
    annotation: Any
    samples: st.SearchStrategy


class Record(NamedTuple):
    cls: Any
    make: Callable
    """An instance of these values, which no validator has seen."""


def define(kind, fields, base=None):
    name = f"Class{next(_numbers)}"
    bases = (base,) if base else ()
    if kind == "TypedDict":
        return Record(TypedDict(name, fields), dict)
    if kind == "Struct":
        cls = msgspec.defstruct(name, list(fields.items()), bases=bases or None)
        return Record(cls, cls)
    if kind == "model":
        cls = pydantic.create_model(name, __base__=base, **{n: (t, ...) for n, t in fields.items()})
        return Record(cls, cls.model_construct)
    cls = dataclasses.make_dataclass(name, fields.items(), bases=bases)
    if kind == "dataclass":
        return Record(cls, cls)
    cls = pydantic.dataclasses.dataclass(cls)

    def make(**values):
        instance = object.__new__(cls)
        vars(instance).update(values)
        return instance

    return Record(cls, make)


def described(value):
    """Its classes and its content, without the package's own equality."""
    if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes):
        content = value.get_secret_value()
    elif isinstance(value, msgspec.Struct):
        content = described(msgspec.structs.asdict(value))
    elif isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        content = described(vars(value))
    elif isinstance(value, dict):
        content = {repr(described(name)): described(item) for name, item in value.items()}
    elif isinstance(value, list | tuple):
        content = list(map(described, value))
    else:
        content = repr(value)
    return type(value), content


class Color(Enum):
    RED = "red"
    BLUE = "blue"


def simple(annotation, values, given=lambda value: value, is_lost=lambda value: False):
    if isinstance(values, list):
        values = st.sampled_from(values)
    return Type(annotation, values.map(lambda value: Sample(value, given(value), is_lost(value))))


TEXT = st.text("aZ=/ é\n", max_size=5)
PATHS = [Path("/srv/a b"), Path("."), Path("../é")]
EVERYWHERE = [
    simple(int, [0, -1, 2**70]),
    simple(float, [0.5, float("nan"), -0.0]),
    simple(str, TEXT),
    simple(bytes, st.binary(max_size=4)),
    simple(Decimal, [Decimal("1.00")]),
    simple(UUID, [UUID(int=5)]),
    simple(date, [date(2024, 2, 29)]),
    simple(datetime, [datetime(2024, 1, 1, 9), datetime(2024, 1, 1, 9, tzinfo=UTC)]),
    simple(Color, list(Color)),
    simple(Path, PATHS),
    simple(ipaddress.IPv4Address, [ipaddress.ip_address("10.0.0.1")]),
    simple(ipaddress.IPv6Network, [ipaddress.ip_network("fe80::/64")]),
    simple(ipaddress.IPv4Interface, [ipaddress.ip_interface("10.0.0.1/8")]),
    simple(pydantic.HttpUrl, [pydantic.HttpUrl("https://example.org/a?b=1")]),
    simple(pydantic.SecretStr, TEXT.map(pydantic.SecretStr)),
    simple(Any, [1, ("a", {2}), Path("a")], is_lost=lambda value: isinstance(value, Path)),
]
IN_PYDANTIC = [
    simple(pydantic.Base64Bytes, st.binary(max_size=6), base64.b64encode),
    simple(pydantic.Base64UrlBytes, st.binary(max_size=6), base64.urlsafe_b64encode),
    simple(pydantic.Base64Str, TEXT, lambda text: base64.b64encode(text.encode()).decode()),
    simple(pydantic.Json, ["1", 1, {"a": [None]}], json.dumps),
    simple(pydantic.Json[list[int]], [[], [1, 2]], json.dumps),
    simple(pydantic.SecretBytes, [pydantic.SecretBytes(b"\xff")]),
    simple(pydantic.IPvAnyAddress, [ipaddress.ip_address("::1"), ipaddress.ip_address("1.1.1.1")]),
    simple(pydantic.PostgresDsn, [pydantic.PostgresDsn("postgres://a:b@one,two/db")]),
    simple(int | str, [1, "1"]),
    simple(str | Path, ["a", Path("a")], is_lost=lambda value: isinstance(value, Path)),
    simple(Color | str, ["red", Color.RED], is_lost=lambda value: isinstance(value, Color)),
    simple(Annotated[str, pydantic.AfterValidator(str.lower)], ["a"]),
    simple(Annotated[int, pydantic.AfterValidator(lambda n: 2 * n)], [0, 1], is_lost=bool),
]


def combined(make, samples):
    """A container of samples, which `make` builds from a list of its items."""
    return Sample(
        make([each.value for each in samples]),
        make([each.given for each in samples]),
        any(each.is_lost for each in samples),
    )


def instance(record, samples, is_lost=False):
    value = record.make(**{name: each.value for name, each in samples.items()})
    given = {name: each.given for name, each in samples.items()} if record.make is dict else value
    return Sample(value, given, is_lost or any(each.is_lost for each in samples.values()))


@st.composite
def types(draw, readers, depth):
    """`readers` are the libraries that read the annotation, and so must both support it."""
    forms = ["simple", "simple", "list", "tuple", "dict", "optional", "record", "subclass", "union"]
    form = draw(st.sampled_from(forms)) if depth else "simple"
    if form == "simple":
        return draw(st.sampled_from(EVERYWHERE + ([] if "msgspec" in readers else 2 * IN_PYDANTIC)))
    if form in ("record", "subclass", "union"):
        return draw(classes(form, readers, depth))
    inner = draw(types(readers, depth - 1))
    items = st.lists(inner.samples, min_size=1, max_size=2)
    if form == "list":
        return Type(list[inner.annotation], items.map(lambda each: combined(list, each)))
    if form == "tuple":
        return Type(tuple[inner.annotation, ...], items.map(lambda each: combined(tuple, each)))
    if form == "dict":
        key, keys = draw(st.sampled_from([(str, "ab"), (Path, PATHS), (Color, list(Color))]))
        samples = items.map(lambda each: combined(lambda v: dict(zip(keys, v, strict=False)), each))
        return Type(dict[key, inner.annotation], samples)
    return Type(inner.annotation | None, inner.samples | st.just(Sample(None, None)))


@st.composite
def classes(draw, form, readers, depth):
    kinds = ["dataclass", *BY_PYDANTIC, *([] if "pydantic" in readers else ["Struct"])]
    if form == "record":
        kinds.append("TypedDict")
    if form == "union" and "msgspec" in readers:
        form = "subclass"  # msgspec takes only unions that it can tell apart
    kind = draw(st.sampled_from(kinds))
    if kind == "model":
        readers = {"pydantic"}
    elif kind == "pydantic dataclass":
        readers = readers | {"pydantic"}
    inner = draw(types(readers, depth - 1))
    first = define(kind, {"a": inner.annotation})
    of_first = inner.samples.map(lambda each: instance(first, {"a": each}))
    if form == "record":
        return Type(first.cls, of_first)
    if form == "subclass":
        child = define(kind, {"b": int}, first.cls)
        of_child = inner.samples.map(lambda a: instance(child, {"a": a, "b": Sample(1, 1)}, True))
        return Type(first.cls, of_first | of_child)
    is_tagged = draw(st.booleans())
    tag = {"tag": Sample("second", "second")} if is_tagged else {}
    second = define(kind, {"a": inner.annotation} | dict.fromkeys(tag, Literal["second"]))
    of_second = inner.samples.map(lambda a: instance(second, {"a": a} | tag, not is_tagged))
    if is_tagged:  # first in the union, as pydantic does not count the fields of every kind
        return Type(second.cls | first.cls, of_first | of_second)
    return Type(first.cls | second.cls, of_first | of_second)


@st.composite
def schemas(draw):
    """A class with an `id` and other fields, and a sample for each of those."""
    kind = draw(st.sampled_from(BY_MSGSPEC + 2 * BY_PYDANTIC))
    names = "xyz"[: draw(st.integers(1, 3))]
    readers = {"pydantic" if kind in BY_PYDANTIC else "msgspec"}
    fields = {name: draw(types(readers, depth=3)) for name in names}
    record = define(kind, {"id": int} | {name: each.annotation for name, each in fields.items()})
    samples = st.fixed_dictionaries({name: each.samples for name, each in fields.items()})
    return record, draw(samples), draw(samples)
