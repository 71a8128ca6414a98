"""SQLite: the file format, commits, the change log and the SQL prefilter."""
