"""Tells a forked child from its parent, with no system call. Neither CUDA nor threads survive a fork."""

import os

from convolt.base.errors import Error

_token = object()


def process_token() -> object:
    return _token


def require_same_process(token: object, what: str) -> None:
    if token is not _token:
        raise Error(
            f"this {what} was made before a fork, and cannot be used after it; "
            "start workers with multiprocessing.get_context('spawn'), and pass them the engine"
        )


def _renew_token() -> None:
    global _token
    _token = object()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_token)
