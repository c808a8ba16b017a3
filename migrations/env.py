"""Alembic's entry point. `app.storage.migrate.migrate` runs it inside its own transaction."""

from alembic import context

from app.storage.tables import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, transactional_ddl=True
)
context.run_migrations()
