"""The business that the fleet runs: its tables, and what is true of them after every transaction.

- Two shops sell the same `products`. What was received is in stock or was sold, and what a shop has
  sold is the sum of its `sales`.
- Money only moves between a shop's `tills` and its `safes`.
- `notes` are edited by everyone, and the backend moves some between the shops.
- All `posters` are of one edition. Together they are larger than a page of a pull.
"""

SHOPS = ["north", "south"]
MACHINES = {"m1": "north", "m2": "north", "m3": "north", "m4": "south", "m5": "south"}
MODES = ["eager", "on-demand"]
"""Each machine has one process in each."""

STORES = ["products", "sales", "tills", "safes", "notes", "posters"]
SHARED = {"products", "posters"}
ADDED = {
    "products": ["stock", "sold_north", "sold_south"],
    "tills": ["balance"],
    "safes": ["balance"],
}
"""The fields that machines change by differences."""

PRODUCTS = [1, 2, 3]
SOLD_OUT = 1
"""The product that is never restocked, so that sales of it are rejected."""
ACCOUNTS = {"north": [1, 2], "south": [3, 4]}
"""The keys of a shop's tills, and of its safes."""
MONEY = 4000
NOTES = {"north": [1, 2, 3, 4], "south": [5, 6, 7, 8]}
MOVING_NOTES = [9, 10]
POSTERS = [1, 2, 3, 4, 5, 6]

TABLES = """
CREATE TABLE products (
    id int PRIMARY KEY,
    received int NOT NULL,
    stock int NOT NULL CHECK (stock >= 0),
    sold_north int NOT NULL DEFAULT 0,
    sold_south int NOT NULL DEFAULT 0
);
CREATE TABLE sales (
    id bigint PRIMARY KEY,
    shop text NOT NULL,
    product int NOT NULL REFERENCES products,
    quantity int NOT NULL
);
CREATE TABLE tills (id int PRIMARY KEY, shop text NOT NULL, balance bigint NOT NULL);
CREATE TABLE safes (LIKE tills INCLUDING ALL);
CREATE TABLE notes (
    id int PRIMARY KEY,
    shop text NOT NULL,
    edit bigint NOT NULL DEFAULT 0,
    previous_edit bigint,
    label bigint
);
CREATE TABLE posters (id int PRIMARY KEY, edition int NOT NULL, picture text NOT NULL);
ALTER TABLE posters ALTER picture SET STORAGE EXTERNAL;  -- a page counts it as it is stored

INSERT INTO products VALUES (1, 5, 5), (2, 200, 200), (3, 200, 200);
INSERT INTO tills VALUES (1, 'north', 1000), (2, 'north', 1000);
INSERT INTO tills VALUES (3, 'south', 1000), (4, 'south', 1000);
INSERT INTO safes SELECT * FROM tills;
INSERT INTO notes SELECT unnest(ARRAY[1, 2, 3, 4, 9]), 'north';
INSERT INTO notes SELECT unnest(ARRAY[5, 6, 7, 8, 10]), 'south';
INSERT INTO posters SELECT n, 0, repeat(n::text, 250000) FROM generate_series(1, 6) AS n;
"""


def summarize(rows):
    """The few numbers that show whether some stores, read at one moment, are whole.

    `rows` maps a store to its rows. Tills come with safes, and sales with products.
    """
    scoped = [row for store in rows.keys() - SHARED for row in rows[store]]
    summary = {"shops": sorted({row["shop"] for row in scoped})}
    if "tills" in rows:
        summary["money"] = sum(row["balance"] for row in rows["tills"] + rows["safes"])
    if "posters" in rows:
        summary["editions"] = [row["edition"] for row in rows["posters"]]
    if "products" in rows:
        summary["products"] = [_with_sales(row, rows["sales"]) for row in rows["products"]]
    return summary


def _with_sales(product, sales):
    quantities = [sale["quantity"] for sale in sales if sale["product"] == product["id"]]
    return {**product, "sales": sum(quantities)}
