"""A write's life: its prediction, its handler, the queue, and running again. No I/O."""
