import pytest

from convolt.base.notices import say_once


@pytest.fixture(params=["cpu", "cuda"])
def device(request, gpu):
    return request.param


@pytest.fixture
def notices(caplog):
    """Called, it gives what convolt has said during this test."""
    say_once.cache_clear()
    return lambda: [record.getMessage() for record in caplog.records if record.name == "convolt"]
