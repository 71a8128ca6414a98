"""What a replicated database keeps besides its rows.

A replicated store's table holds the server's rows with the undecided writes on top, so collections
follow a pull as they follow any other writer. Start at `parts`, which lists the tables.

- `outbox` queues each write in its own commit, and `unsent` reads them back.
- `incoming` keeps the pages of a pull, and `settling` applies them, in one commit.
- `rejections` keeps what the server refused, and `fates` tells what became of one write.
- `summary` is how far all that has got, and the requests to the leader. `progress` is what only
  the leader needs besides.
- `membership` makes a store replicated, and ends that.
"""
