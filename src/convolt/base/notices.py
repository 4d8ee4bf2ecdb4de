"""Things a user should hear once: Python prints them on stderr unless the `convolt` logger is configured."""

import functools
import logging


@functools.cache
def say_once(message: str) -> None:
    logging.getLogger("convolt").warning("convolt: %s", message)
