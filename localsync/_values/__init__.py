"""Rows as values: the codec, keys, equality, drafts, sort order and schemas. No I/O.

Start at `records`. For typed rows, `roundtrip` has the steps of a write, and calls on these:

- `plain` turns instances into plain values, with `instances` and `textual`.
- `schemas` validates those, after `rewriting` and `encodings`; `complaints` words its refusals.
- `differences` compares the values that come back, and `expectations` their classes.
- `shapes` tells them all what a schema has at each place. `pydantic_shapes` and `msgspec_shapes`
  read that from the class.
"""
