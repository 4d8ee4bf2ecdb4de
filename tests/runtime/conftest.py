import gc

import pytest

from convolt.runtime import Device, Player
from tests.support.probes import chain


@pytest.fixture
def device(gpu):
    return Device()


@pytest.fixture
def player(device):
    player = Player(chain(), device)
    yield player
    player.close()


@pytest.fixture
def tidy_emulator(emulator):
    """What earlier tests left behind is freed now, and not while this one counts."""
    gc.collect()
    return emulator
