"""Expressions, indexes, the planner and the incremental operators. No I/O."""
