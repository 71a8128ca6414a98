"""The blocking client. Each call runs on its caller's thread, with no loop, prediction or cache.

A `Link` keeps a `Session` open, and opens another whenever that has had to close. A session lends
each call a `Handle`, and `Client` reads or writes with it. The other files are what users hold.
"""
