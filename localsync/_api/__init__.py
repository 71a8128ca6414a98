"""The classes and functions that users hold. They check arguments, and pass the work down."""
