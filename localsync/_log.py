"""The package's one logger."""

import logging

log = logging.getLogger("localsync")
