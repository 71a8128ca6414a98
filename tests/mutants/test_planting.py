"""Every fault can still be planted. `make mutants` shows that each is caught."""

import inspect
from pathlib import Path

import pytest

from tests import seams
from tests.mutants.faults import FAULTS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fits_its_seam_and_names_tests_that_exist(monkeypatch, name):
    def check_and_wrap(patch, original, wrapper):
        parameters = inspect.signature(seams.function_of(original)).parameters.values()
        positional = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        named = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}
        inspect.signature(wrapper).bind(original, *positional, **named)
        wrap(patch, original, wrapper)

    wrap = seams.wrap
    monkeypatch.setattr(seams, "wrap", check_and_wrap)
    FAULTS[name].plant(monkeypatch)
    for test in FAULTS[name].tests:
        file, _, function = test.partition("::")
        assert f"def {function.partition('[')[0]}" in (ROOT / file).read_text()
