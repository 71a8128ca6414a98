"""Replicating over HTTP, so that no machine holds database credentials: the extra `http`."""

try:
    import httpx as _httpx  # noqa: F401
    import starlette as _starlette  # noqa: F401
except ImportError as _error:
    raise ImportError(
        "localsync.http needs httpx and Starlette: install localsync with its extra `http`, "
        "or run: pip install httpx starlette",
        name=_error.name,
    ) from _error

from localsync._http.client import Http
from localsync._http.gateway import gateway

__all__ = ["Http", "gateway"]

# Reprs and tracebacks show the name that users import, and not the private module's.
for _name in __all__:
    globals()[_name].__module__ = __name__
