from localsync.postgres import Table

TABLES = [
    Table("shop_product", store="products", scope="shop_id"),
    Table("shop_order", store="orders", scope="shop_id"),
    Table("shop_line", store="lines", scope="shop_id"),
]
