"""Warnings for a query that cannot be right."""

from localsync._query.pipeline import Pipeline


def warn_of_last_step(pipeline: Pipeline) -> None:
    """Called as each step is added."""
