"""The backend of a connection: SQLite on threads, driven from the event loop."""
