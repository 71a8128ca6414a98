"""What both clients share: writes, declarations and one run of a query. No loop, and no I/O."""
