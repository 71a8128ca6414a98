"""Rows as values: the codec, keys, equality, drafts, sort order and schemas. No I/O."""
