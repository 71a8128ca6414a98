"""What `import` makes of a file's text. It runs in this process, as there are many cases."""

import io
import json
import shlex

import click
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from localsync._cli import jsonstream
from localsync._cli.rowfile import Options, RowFile

ROWS = [{"id": 1, "text": "café ☕\u2028"}, {"id": "two", "tags": ["]", "}"]}]
ONE, TWO = (json.dumps(row, ensure_ascii=False) for row in ROWS)
LIMIT = 16 * 1024 * 1024


class Kept(dict):
    def put(self, key, text):
        is_new = key not in self
        self[key] = json.loads(text)
        return is_new


def read(data, name="rows", **options):
    kept = Kept()
    source = io.BytesIO(data.encode() if isinstance(data, str) else data)
    RowFile(name, source.read, Options(**options)).read_into(kept)
    return list(kept.values())


def refusal(data, **options):
    with pytest.raises(click.ClickException) as caught:
        read(data, **options)
    return caught.value.message


@pytest.mark.parametrize(
    "text",
    [
        f"{ONE}\n{TWO}",
        f"\ufeff{ONE}\r\n\r\n \t\r\n{TWO}\r\n\r\n",
        f"\ufeff{ONE}\n\ufeff{TWO}\n",
        f"[{ONE},{TWO}]",
        f"\n[\n{ONE},\n{TWO},\n]\n",
        "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
    ],
)
def test_files_are_read_as_people_save_them(text):
    assert read(text) == ROWS
    assert read(text, name="misnamed.csv") == ROWS


@pytest.mark.parametrize(
    ("third", "cause"),
    [
        (b'{"id": 3', "not valid JSON"),
        (b"// a comment", "// a comment"),
        (b'{"id": "caf\xe9"}', "UTF-8"),
        (b"3", "not a JSON object"),
        (b'{"name": 3}', "--key"),
        (b'{"id": 3.0}', "not float"),
        (b'{"id": 1}', "given twice"),
        (b'{"id": 3, "x": NaN}', '{"$ls.float":"nan"}'),
        (b'{"id": 3, "x": 1e999}', "out of range"),
        (b'{"id": 3, "x": {"$ls.date": "soon"}}', "soon"),
        (b'{"id": 3, "x": {"$ls.colour": 1}}', "tags"),
        (b'{"id": 3, "x": %s}' % (b"[" * 101 + b"]" * 101), "100 levels"),
        (b'{"id": 3, "x": ' + b"[" * 500_000, "100 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_names_its_line(third, cause):
    for form, at in [
        (b'{"id": 1}\r\n\r\n%s\r\n{"id": 4}', None),
        (b'[\n{"id": 1},\n%s,\n{"id": 4}]', None),
        (b'{"a": [\n{"id": 1},\n%s,\n{"id": 4}]}', "a"),
    ]:
        message = refusal(form % third, unique=True, at=at)
        assert message.startswith("rows, line 3: ") and cause in message


@pytest.mark.parametrize("text", [b'[\n{"id": 1}\n', b'[{"id": 1},\n', b'[]\n{"id": 1}'])
def test_an_array_must_be_the_whole_file(text):
    assert refusal(text).startswith("rows, line 2: ")


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('é😀\\"\n]}, a\ufeff', max_size=50),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('é"ab'), inner),
    max_leaves=12,
)


@settings(suppress_health_check=HealthCheck)
@given(st.lists(values, max_size=5), st.sampled_from([None, 1]), st.booleans(), st.integers(1, 70))
def test_it_does_not_matter_where_the_reads_end(monkeypatch, items, indent, escaped, block):
    monkeypatch.setattr(jsonstream, "_BLOCK", block)
    rows = [{"id": n, "value": item} for n, item in enumerate(items)]

    def dump(value):
        return json.dumps(value, indent=indent, ensure_ascii=escaped)

    assert read("\ufeff".join(map(dump, rows))) == rows
    assert read(dump(rows)) == rows
    wrapped = dump({"before": items, "é": {"of": rows, "after": items}})
    assert read(wrapped, at="é.of") == rows

    broken = wrapped[:-1] + ', "last": [1, ?]}'
    with pytest.raises(json.JSONDecodeError) as expected:
        json.loads(broken)
    place = f"line {expected.value.lineno}, column {expected.value.colno}:"
    assert place in refusal(broken, at="é.of")


@pytest.mark.parametrize("piece", ['\\"', "\\", '"]', "[", "}"])
def test_a_long_value_ends_where_it_ends_whatever_its_strings_hold(piece):
    """More than a row's limit follows it, so to miss its end is to refuse the file."""
    long = "a" + piece * 100_000
    rows = [{"id": 0, "x": [long, {"y": long}]}]
    rest = ", ".join([json.dumps("x" * 50_000)] * 400)
    file = f'{{"a": {json.dumps(long)}, "rows": {json.dumps(rows)}, "z": [{rest}]}}'
    assert read(file, at="rows") == rows


def test_the_limit_is_on_the_stored_row_and_not_on_its_text():
    full = {"id": 1, "x": "x" * (LIMIT - len('{"id":1,"x":""}'))}
    escaped = {"id": 2, "x": "語" * 3_000_000}
    assert read(json.dumps([full, escaped], indent=8)) == [full, escaped]
    padded = ",".join(["0.5" + "0" * 60] * 300_000)
    assert read(f'{{"id":3,"x":[{padded}]}}') == [{"id": 3, "x": [0.5] * 300_000}]
    assert "16 MiB" in refusal(json.dumps(full | {"id": 10}))
    assert "16 MiB" in refusal(json.dumps({"x": full["x"]}), number=True)  # it may get a long one


@pytest.mark.parametrize(
    ("text", "at"),
    [
        (f'{{"a.b": {{"c": [{ONE}, {TWO}]}}}}', "a.b.c"),
        (f'{{"x": {{"a": [{{"id": 9}}]}}, "\\u0061": [{ONE}, {TWO}], "z": 1}}', "a"),
        (f'{{"a": [{ONE}], "next": 2}}\n{{"a": []}}\n{{"a": [{TWO}], "next": null}}', "a"),
    ],
)
def test_at_finds_the_rows(text, at):
    assert read(text, at=at) == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{{"b": [{ONE}]}}', "--at a leads to no array; pass --at b;"),
        (f'{{"a": {{"b": [{ONE}]}}}}', "pass --at a.b;"),
        ('{"a": null}', "no array"),
        (f"[{ONE}]", "leave --at out"),
        (f'{{"a": [{ONE}], "a": [{TWO}]}}', "second array"),
        (f'{{"a": [{ONE}]', "expected ',' or '}'"),
        (f'{{"a": [{ONE}]}} 3', "needs an object"),
        ('{"b":' * 200, "100 levels"),
        ('{"b":' + "[" * 500_000, "100 levels"),
        ("", "the end"),
    ],
    ids=lambda text: text[:20],
)
def test_at_refuses_a_file_without_just_that_array(text, cause):
    assert cause in refusal(text, at="a")


@pytest.mark.parametrize("number", [False, True])
def test_a_wrapper_is_refused_with_the_options_that_read_it(number):
    wrapper = {"box": [1, 2], "nodes": ROWS, "more": {"the links": [{"to": 1}]}}
    message = refusal(json.dumps(wrapper, indent=1), number=number)
    assert "pass --at nodes, or --at 'more.the links' --number" in message
    _, path, _ = shlex.split(message.partition(", or ")[2])[:3]
    assert read(json.dumps(wrapper), at=path, number=True) == [{"id": 1, "to": 1}]


def test_a_wrapper_is_refused_however_much_comes_before_its_rows():
    names = {str(n): n for n in range(11_000)}
    assert "pass --at rows " in refusal(json.dumps({"names": names, "rows": ROWS}), number=True)
    huge = json.dumps({"picture": "x" * 2 * LIMIT, "rows": ROWS})
    assert "pass --at" in refusal(huge)
    assert "a value outside the rows is larger" in refusal(huge, at="rows")


@pytest.mark.parametrize(
    ("text", "cause"), [(b'{"caf\xe9": [{}]}', "UTF-8"), (b'{"\\ud800": [{}]}', "does not decode")]
)
def test_a_lone_object_that_cannot_be_read_is_refused_as_a_row(text, cause):
    assert cause in refusal(text)


def test_a_row_that_holds_rows_is_no_wrapper():
    order = {"items": ROWS}
    assert read(json.dumps(order | {"id": 1})) == [order | {"id": 1}]
    assert read(json.dumps([order]), number=True) == [order | {"id": 1}]
    message = refusal(json.dumps(order) * 2)
    assert "--number" in message and "--at" not in message


def test_a_missing_key_is_refused_with_the_options_that_could_work():
    def offered(**options):
        message = refusal('[{"a": 1, "id": null}]', **options)
        return [option for option in ("--number", "--key") if option in message]

    assert offered() == ["--number", "--key"]
    assert offered(is_new_store=False) == ["--number"]
    assert offered(key=("a", "b")) == ["--key"]


def test_number_overwrites_no_value():
    assert read('{"id": null, "a": 1} {}', number=True) == [{"id": 1, "a": 1}, {"id": 2}]
    message = refusal('{}\n{"id": 0}', number=True)
    assert "line 2: field 'id' has a value" in message and "--key" in message


@pytest.mark.parametrize(
    "text",
    [
        b"id,name\n1,milk\n",
        b'\xef\xbb\xbf"id","name"\r\n"1","a, b"\r\n',
        b"Prices\n\nid;name\n1;caf\xe9\n",
        b"1\t2\r3\t4\r",
        b"id,name",
    ],
)
def test_a_csv_file_is_named_as_one(text):
    assert "is a CSV file" in refusal(text)
    assert "is a CSV file" in refusal(text, at="rows", number=True)


def test_a_csv_file_of_one_column_is_known_by_its_name():
    assert "is a CSV file" in refusal("name\nmilk\n", name="LIST.CSV")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"// a, b\n{ONE}\n{ONE}", "not valid JSON"),
        (f"rows = [{ONE}, {TWO}]", "not valid JSON"),
        (f"{ONE}\n{ONE}".encode("utf-16"), "UTF-8"),
        ("1\n2\n", "not a JSON object"),
        ("\f\n", "not valid JSON"),
    ],
)
def test_other_text_is_not_taken_for_csv(text, cause):
    assert cause in refusal(text)
