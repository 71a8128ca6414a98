"""Connect, close, upgrade and delete: joins collections to storage and coordination."""
