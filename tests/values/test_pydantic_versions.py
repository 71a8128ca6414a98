"""pydantic is optional, and one that is too old is refused by name."""

import subprocess
import sys
from dataclasses import make_dataclass

import pydantic
import pydantic.dataclasses
import pytest

import localsync

WITHOUT_PYDANTIC = """
import asyncio, dataclasses, pathlib, sys
import localsync

@dataclasses.dataclass
class Job:
    id: int
    path: pathlib.Path

async def main():
    jobs = localsync.memory_collection("jobs", schema=Job)
    await jobs.put(Job(1, pathlib.Path("a")))
    await jobs.update(1, {"path": pathlib.Path("b")})
    assert jobs.where(localsync.F.path == pathlib.Path("b")).count() == 1

asyncio.run(main())
print([name for name in sys.modules if name.startswith("pydantic")])
"""


def test_a_program_that_does_not_use_it_never_imports_it():
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_PYDANTIC], text=True) == "[]\n"


@pytest.mark.parametrize("version", ["1.10.22", "2.9.2", "2.10.6"])
async def test_an_older_one_is_refused_wherever_the_schema_uses_it(monkeypatch, version):
    model = pydantic.create_model("Row", id=int)
    validated = pydantic.dataclasses.dataclass(make_dataclass("Row", [("id", int)]))
    outer = make_dataclass("Outer", [("id", int), ("rows", list[validated])])
    monkeypatch.setattr(pydantic, "VERSION", version)
    for schema in (model, validated, outer):
        with pytest.raises(TypeError, match=rf"Row .* pydantic {version}, .* 2\.11 or newer"):
            localsync.memory_collection("rows", schema=schema)
