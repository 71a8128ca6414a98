"""Faults at either end of HTTP: false answers, leaks, and limits that do not hold."""

import msgspec

from localsync._http import problems, pulls
from localsync._http.destination import Destination
from localsync._values import limits, sending
from tests.mutants.planting import fault

CROSSING = "tests/http/test_crossing.py"
FAILURES = "tests/http/test_failures.py"
REQUESTS = "tests/http/test_bad_requests.py"
SIZE = "tests/http/test_write_size.py"


@fault(
    "http: a body's lists are not counted",
    f"{REQUESTS}::test_a_tiny_body_of_millions_of_lists_is_a_413",
    around=limits.count_brackets,
)
def count_no_bracket(real, text):
    return 0


@fault(
    "http: a failure's text reaches the machine",
    f"{FAILURES}::test_a_failure_at_the_gateway_rejects_nothing_and_shows_no_cause",
    around=problems.reply_to,
)
def quote_the_cause(real, error):
    response = real(error)
    if response.status_code < 500:
        return response
    return problems._problem(response.status_code, str(error))


@fault(
    "http: a token that the server quotes is shown",
    f"{FAILURES}::test_no_error_or_log_shows_a_credential",
    around=Destination.without_secrets,
)
def hide_nothing(real, self, text, request):
    return text


@fault(
    "http: a row that is left out keeps its older version",
    f"{CROSSING}::test_a_row_that_cannot_be_stored_is_left_out_and_stops_nothing",
    around=pulls.write_page,
)
def remove_only_the_removed(real, request, page):
    removed = real(request, type(page)(removed=page.removed, cursor=1)).removed
    return msgspec.structs.replace(real(request, page), removed=removed)


@fault(
    "http: a write is measured without its patches' keys",
    f"{SIZE}::test_the_largest_write_that_is_let_in_gets_through_a_gateway",
    around=sending._key,
)
def overlook_the_key(real, key):
    return b""
