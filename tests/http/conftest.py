from tests.replication.conftest import fleet  # noqa: F401
