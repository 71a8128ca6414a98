"""A Django backend. Importing this sets Django up; a fixture then points it at a database."""

import django
from django.conf import settings
from django.db.backends.postgresql.features import DatabaseFeatures

# Django refuses servers that localsync still supports. Nothing here needs a newer one.
DatabaseFeatures.minimum_database_version = None

settings.configure(
    INSTALLED_APPS=["django.contrib.postgres", f"{__name__}.shop"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}},
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    LOGGING_CONFIG=None,
    TIME_ZONE="UTC",
)
django.setup()
