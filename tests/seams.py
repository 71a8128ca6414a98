"""Puts other code in the place of a function of the package.

A function is named by a reference to it, never by a string, so tools follow a rename and a missed
one fails at import. What was bound before the swap, such as a connection's callbacks, stays bound.
"""

import inspect
import sys
from functools import cache


def swap(patch, original, replacement):
    """Replace a function, method or property wherever the package names it."""
    for owner, name in _places(original):
        patch.setattr(owner, name, replacement)


def wrap(patch, original, wrapper):
    """Have `wrapper(real, *args)` called in the place of a function, method or property."""
    real = function_of(original)

    def wrapped(*args, **options):
        return wrapper(real, *args, **options)

    swap(patch, original, property(wrapped) if isinstance(original, property) else wrapped)


def function_of(member):
    return member.fget if isinstance(member, property) else member


def functions_in(owner):
    """The functions, methods and properties that are written in a module or a class."""
    file = inspect.getfile(owner)
    found = []
    for member in vars(owner).values():
        function = function_of(member)
        if inspect.isfunction(function) and inspect.getfile(inspect.unwrap(function)) == file:
            if function.__name__ != "__annotate__":  # which Python 3.14 makes from annotations
                found.append(member)
        elif _is_class_of(member, owner) and not getattr(member, "_is_protocol", False):
            found += functions_in(member)
    return found


def name_of(member):
    function = function_of(member)
    return f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"


def _is_class_of(member, module):
    return inspect.isclass(member) and member.__module__ == module.__name__


@cache
def _places(original):
    """A function is also in each module that imported it by name."""
    modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "localsync"]
    members = [member for module in modules for member in vars(module).values()]
    classes = {member for member in members if isinstance(member, type)}
    places = [
        (owner, name)
        for owner in [*modules, *classes]
        for name, member in vars(owner).items()
        if member is original
    ]
    assert places, f"the package has no {original!r}"
    return places
