"""One collection: its rows, its status and its listeners; and what a connection's share."""
