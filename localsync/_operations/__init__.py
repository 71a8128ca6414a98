"""Each kind of write, as a function over the rows of a store. No loop, and no I/O."""
