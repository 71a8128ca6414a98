"""Keys that a machine can give to the products that it makes offline."""

from django.db import connection


def reserve_product_keys(count):
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT nextval(pg_get_serial_sequence('shop_product', 'id'))"
            " FROM generate_series(1, %s)",
            [count],
        )
        return [key for (key,) in cursor.fetchall()]
