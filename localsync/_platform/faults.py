"""Telling the system's faults from what a program raises in the middle of our code."""


def is_from_the_system(error: BaseException) -> bool:
    """Not so the `TimeoutError` that a handler of SIGALRM raises, though it is an `OSError` too."""
    return isinstance(error, OSError) and error.errno is not None
