"""The one exception that users catch."""


class Error(Exception):
    """Any failure in convolt. The message names the file, layer or input, the cause, and what to do."""

    __module__ = "convolt"
