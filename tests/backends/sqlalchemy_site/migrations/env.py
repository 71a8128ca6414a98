from alembic import context

from tests.backends.sqlalchemy_site.models import Base

connection = context.config.attributes["connection"]
context.configure(connection=connection, target_metadata=Base.metadata, include_schemas=True)
with context.begin_transaction():
    context.run_migrations()
