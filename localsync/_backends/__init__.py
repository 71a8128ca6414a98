"""What feeds and stores collections: memory, a source, or SQLite."""
