"""The gateway's reply when a request gets no answer.

An exception's text may hold SQL, an address or another scope's row. So it goes to the log, and only
what was written for the machine to read goes into the reply.
"""

from collections.abc import Mapping

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from localsync._errors import RemoteBlockedError
from localsync._http.protocol import MEDIA_TYPE, Malformed, Problem, TooLarge, UnknownZone
from localsync._log import log
from localsync._replication.redaction import describe_safely
from localsync._replication.remote import TurnedAway

_SEE_THE_LOG = "the gateway's log says why"


class Stalled(Exception):
    """The rest of a request's body never came."""


def reply_to(error: Exception) -> Response:
    match error:
        case UnknownZone():
            return _problem(409, f"the gateway cannot read the request: {error}", blocked=True)
        case Malformed():
            return _problem(400, f"the request is malformed: {error}")
        case TooLarge():
            return _problem(413, f"the request is refused: {error}")
        case Stalled() | ClientDisconnect():
            return _problem(408, "the request broke off", {"connection": "close"})
        case HTTPException() if error.status_code < 500:
            return _problem(error.status_code, str(error.detail), error.headers)
        case HTTPException():
            _warn(error)
            return _problem(error.status_code, f"it cannot serve; {_SEE_THE_LOG}", error.headers)
        case TurnedAway():
            _warn(error)
            return _problem(
                409, f"the gateway's database turns it away; {_SEE_THE_LOG}", blocked=True
            )
        case RemoteBlockedError():
            _warn(error)
            return _problem(409, describe_safely(error, ()), blocked=True)
        case ConnectionError() | TimeoutError():
            _warn(error)
            return _problem(503, f"its database is out of reach; {_SEE_THE_LOG}")
    log.error("the gateway failed on a request", exc_info=error)
    return _problem(500, f"it failed; {_SEE_THE_LOG}")


def _warn(error: Exception) -> None:
    log.warning("the gateway cannot serve a request: %s", describe_safely(error, ()))


def _problem(
    status: int, text: str, headers: Mapping[str, str] | None = None, *, blocked: bool = False
) -> Response:
    problem = Problem(text.encode(errors="backslashreplace").decode(), blocked)
    return Response(msgspec.json.encode(problem), status, headers, MEDIA_TYPE)
