"""Where a machine's requests go, with what credentials, and how those stay out of messages."""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

import httpx

Auth: TypeAlias = (
    tuple[str | bytes, str | bytes] | Callable[[httpx.Request], httpx.Request] | httpx.Auth
)

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]+([ \t]+[!-~]+)*)?")
_NO_SECRET = {"accept", "accept-encoding", "connection", "host", "user-agent"}
_SHORTEST_SECRET = 4


class Destination:
    def __init__(self, url: str, headers: Mapping[str, str] | None, auth: Auth | None) -> None:
        given = _checked_url(url)
        self._url = given.copy_with(userinfo=b"", fragment=None)  # httpx logs it
        self._password = given.password
        self.shown = str(self._url.copy_with(query=None))

        if not (auth is None or isinstance(auth, tuple | httpx.Auth) or callable(auth)):
            raise TypeError(
                "auth must be a (user, password), a function or an httpx.Auth, not "
                f"{type(auth).__name__}; a token goes in headers={{'authorization': 'Bearer ...'}}"
            )
        self.auth = auth
        if auth is None and given.userinfo:
            self.auth = given.username, given.password

        if not (headers is None or isinstance(headers, Mapping)):
            raise TypeError(f"headers must be a dict, not {type(headers).__name__}")
        self._headers = {} if headers is None else headers
        self.headers()

    def url_of(self, call: str) -> httpx.URL:
        path, mark, query = self._url.raw_path.partition(b"?")
        return self._url.copy_with(
            raw_path=b"%b/%b" % (path.rstrip(b"/"), call.encode() + mark + query)
        )

    def headers(self) -> httpx.Headers:
        """As they are now. They are checked here, since httpx's complaint would quote a token."""
        for name, value in self._headers.items():
            if not isinstance(name, str) or not isinstance(value, str):
                raise TypeError("the names and values of headers must be str")
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a header's name is empty, or has a space, a colon or the like")
            if not _HEADER_VALUE.fullmatch(value):
                raise ValueError(
                    f"the header {name!r} has a line break, a space at one end, or a character "
                    "that is not ASCII; a token that was read from a file needs strip()"
                )
        return httpx.Headers(self._headers)

    def without_secrets(self, text: str, request: httpx.Request) -> str:
        """For what a server says, which may quote the credentials that it has refused."""
        sent = [self._password, *request.url.params.values()]
        if isinstance(self.auth, tuple) and isinstance(self.auth[1], str):
            sent.append(self.auth[1])
        for name, value in request.headers.items():
            if name not in _NO_SECRET and not name.startswith("content-"):
                sent += re.split(r'[\s;,="]+', value)
        for secret in sorted(sent, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET and secret.lower() not in ("bearer", "token"):
                text = text.replace(secret, "***")
        return text


def _checked_url(url: object) -> httpx.URL:
    """No message quotes it, as it may hold a password."""
    if not isinstance(url, str | httpx.URL):
        raise TypeError(f"url must be a str, not {type(url).__name__}")
    try:
        parsed = httpx.URL(url)
        is_fit = parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16
    except (httpx.InvalidURL, UnicodeError):
        is_fit = False
    if not is_fit:
        raise ValueError("url must be a gateway's address, such as https://example.com/sync")
    return parsed
