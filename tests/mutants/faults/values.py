"""Faults in drafts, in equality and in typed rows."""

import copy
from types import SimpleNamespace

from localsync._values import drafts, equality, roundtrip
from tests.mutants.planting import fault

HISTORIES = "tests/values/test_draft_histories.py"
GENERATED_SCHEMAS = "tests/values/test_generated_schemas.py"


@fault("a partial revert is taken as a full one", HISTORIES, around=drafts.track_changes)
def drop_dicts_that_share_an_item(real, row, edit):
    def is_partly_as_before(name, new):
        old = drafts._fields(row).get(name)
        return type(old) is type(new) is dict and any(old.get(key) == new[key] for key in new)

    changes = real(row, edit)
    return {name: new for name, new in changes.items() if not is_partly_as_before(name, new)}


@fault("a draft is a shallow copy", HISTORIES)
def copy_shallowly(patch):
    patch.setattr(drafts, copy.__name__, SimpleNamespace(deepcopy=lambda row, _: copy.copy(row)))


@fault("drafts use the general equality", "tests/values/test_drafts.py")
def walk_loosely(patch):
    def general(strict, copies):
        return equality.Walker(False, copies)

    patch.setattr(drafts, drafts.Walker.__name__, general)


@fault(
    "strict and general equality are swapped",
    "tests/values/test_equality.py",
    around=equality.deep_equals,
)
def swap_the_modes(real, a, b, *, strict=False):
    return real(a, b, strict=not strict)


@fault("a typed row may change its classes", GENERATED_SCHEMAS, around=roundtrip.expectation)
def expect_nothing(real, schema, row, copy):
    return None


@fault("a typed row may come back unequal", GENERATED_SCHEMAS, around=roundtrip.differences)
def find_no_difference(real, row, back, given):
    return []
