"""The rules for news that arrives out of order, tested alone.

tests/collections/test_overtaking.py has them at work on a connection.
"""

import itertools

import pytest

from localsync._backends.sqlite.ordering import is_commit_overtaken, weigh
from localsync._query.head import Head
from localsync._storage.layout import Logged
from localsync._storage.news import Interest, News, Request, StoreNews
from localsync._values.records import Record

EAGER, LISTENING = Interest(eager=True), Interest(eager=False)
ONE, TWO = Head(None, (), 1), Head(None, (), 2)

# The key that each position of the log changed. A row's value is the position of its last change.
LOG = dict(enumerate("abacba", start=1))


def querying(*heads):
    return Interest(eager=False, queries=frozenset(heads))


def rows_at(position):
    return {key: b"%d" % at for at, key in LOG.items() if at <= position}


def news(asked_at, head, interest=EAGER, *, read="abc", **fields):
    entries = [(at, Logged.UPDATE, key) for at, key in LOG.items() if asked_at < at <= head]
    rows = {key: Record(rows_at(head)[key]) for _, _, key in entries if key in read}
    request = Request(asked_at, {} if interest is None else {"s": interest}, {}, ())
    return News(request, head, {"s": StoreNews(entries, rows=rows, **fields)})


def test_in_whatever_order_news_arrives_memory_is_the_log_up_to_the_cursor():
    spans = list(itertools.combinations_with_replacement(range(len(LOG) + 1), 2))
    for arrivals in itertools.product(spans, repeat=3):
        cursor, memory = 0, {}
        for asked_at, head in arrivals:
            if asked_at > cursor:
                break  # no connection could have asked that yet
            update = weigh(news(asked_at, head), cursor, {"s": EAGER})
            assert (update.cursor, update.overtaken) == (max(cursor, head), head < cursor)
            for store in update.stores.values():
                memory |= {key: record.text for key, record in store.rows.items()}
            cursor = update.cursor
            assert memory == rows_at(cursor)


@pytest.mark.parametrize(
    ("asked", "wanted", "is_enough"),
    [
        (None, EAGER, False),
        (None, LISTENING, False),
        (None, querying(), True),
        (querying(), querying(ONE), False),
        (querying(ONE), querying(ONE, TWO), False),
        (querying(ONE), LISTENING, False),
        (querying(ONE, TWO), querying(ONE), True),
    ],
)
def test_news_that_lacks_a_row_is_used_only_if_no_one_wants_that_now(asked, wanted, is_enough):
    update = weigh(news(0, 2, asked, read="a"), 0, {"s": wanted})
    if is_enough:
        assert (list(update.stores["s"].rows), update.stores["s"].unread) == (["a"], ["b"])
    else:
        assert update is None


def test_a_row_that_it_lacks_does_not_matter_once_the_cursor_has_passed_its_change():
    assert weigh(news(0, 3, querying(), read="a"), 2, {"s": LISTENING}).cursor == 3


def test_a_reset_needs_the_whole_store_for_an_eager_collection_and_counts_once():
    assert weigh(news(2, 3, LISTENING, reset=2), 2, {"s": LISTENING}).stores["s"].reset is False
    assert weigh(news(0, 3, LISTENING, reset=2), 1, {"s": LISTENING}).stores["s"].reset is True
    assert weigh(news(0, 3, LISTENING, reset=2), 1, {"s": EAGER}) is None
    assert weigh(news(0, 3, reset=2, whole={}), 1, {"s": EAGER}).stores["s"].whole == {}


def test_a_log_that_went_back_takes_the_cursor_with_it_and_voids_earlier_requests():
    update = weigh(news(5, 2, LISTENING, reset=2), 5, {"s": LISTENING})
    assert (update.cursor, update.stores["s"].reset, update.overtaken) == (2, True, False)
    assert weigh(news(5, 6), 2, {"s": EAGER}) is None


def test_a_commit_is_overtaken_once_the_cursor_is_past_where_it_began():
    assert [is_commit_overtaken(news(1, 3), cursor) for cursor in (1, 3, 4)] == [False, False, True]
