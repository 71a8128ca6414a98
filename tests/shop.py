"""The server that examples take for granted, at `postgresql:///shop`."""

import re

from psycopg.conninfo import conninfo_to_dict

TABLES = """
CREATE TABLE products (
    id integer PRIMARY KEY,
    name text NOT NULL DEFAULT '',
    stock integer NOT NULL DEFAULT 0 CHECK (stock >= 0)
);
CREATE TABLE sales (
    id uuid PRIMARY KEY,
    shop integer NOT NULL,
    product integer NOT NULL REFERENCES products
);
INSERT INTO products VALUES (1, 'tea', 100), (2, 'milk', 100);
"""


def needs_a_server(example):
    return re.search(r"\bPostgres\(", example) is not None


def lead_examples_to(cluster, example, monkeypatch):
    """Make the cluster the default server, in this process and its children."""
    for address in re.findall(r'Postgres\(\s*"(.*?)"', example):
        assert "host" not in conninfo_to_dict(address), "it would not reach the test's server"
    for name in ("PGHOSTADDR", "PGSERVICE"):  # either would overrule PGHOST
        monkeypatch.delenv(name, raising=False)
    for name, value in cluster.environment().items():
        monkeypatch.setenv(name, value)
