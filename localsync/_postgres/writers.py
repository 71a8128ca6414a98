"""What the server knows a writer by."""

import hashlib
from functools import lru_cache
from uuid import UUID


@lru_cache(maxsize=64)
def writer_id(writer: str) -> str:
    """A hash. The writer is a secret, and statements find their way into the server's log."""
    return str(UUID(bytes=hashlib.sha256(writer.encode("utf-8", "surrogatepass")).digest()[:16]))
