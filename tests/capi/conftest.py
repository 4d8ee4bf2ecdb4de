import pytest

from tests.capi.binding import CEngine
from tests.capi.engines import board_model, save_model, save_program
from tests.support.probes import chain


@pytest.fixture(scope="session")
def chain_file(gpu, tmp_path_factory):
    """Plans for batches of 2 and 8, which `chain_result` tells apart."""
    return save_program(chain(batches=(2, 8)), tmp_path_factory.mktemp("capi") / "chain.engine")


@pytest.fixture
def chain_engine(chain_file):
    with CEngine(chain_file) as engine:
        yield engine


@pytest.fixture
def board(gpu, tmp_path):
    """The Python engine, and its file."""
    path = tmp_path / "board.engine"
    return save_model(board_model(), path, max_batch=4), path
