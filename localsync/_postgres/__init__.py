"""A remote made of a backend's own PostgreSQL tables.

Triggers log the keys that change, a pull joins those to the current rows (`pull.py`), and a push
runs a loop on the server that commits each mutation with its writer's mark (`push.py`). Nothing is
kept in a session, so a pooler may give each transaction another connection.
"""
