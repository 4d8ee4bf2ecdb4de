import numpy as np
import pytest

from convolt.engine.reports import describe_engine
from examples import pipelining
from tests.support.networks import conv_model, saved


@pytest.fixture
def self_play():
    pytest.importorskip("torch")
    from examples import self_play

    return self_play


def test_pipelining_reports_each_way(gpu, tmp_path, capsys):
    pipelining.main(str(saved(conv_model(), tmp_path / "model.onnx")), "2")
    assert capsys.readouterr().out.count("samples a second on cuda:0") == 3


def test_the_rules_of_reversi_give_the_known_numbers_of_games(self_play):
    positions, counts = self_play.Positions.start(1), []
    for _ in range(8):
        game, move = np.nonzero(positions.features()[1])
        positions = positions.select(game).after(move)
        counts.append(len(game))
    assert counts == [4, 12, 56, 244, 1396, 8200, 55092, 390216]


@pytest.mark.slow
def test_self_play_runs_to_the_end_and_takes_the_new_weights(gpu, self_play):
    network = self_play.Network(blocks=1, width=16).eval()
    engine, new_weights = self_play.compile_network(network, games=1), self_play.trained_further(network)
    summaries = [launch["summary"] for launch in describe_engine(engine)["plans"][-1]["launches"]]
    assert summaries.count("masked softmax") == 1
    assert engine.tier != "hopper" or len(summaries) == 4, "one each for the tower, the two heads and the softmax"

    assert self_play.play(self_play.Player(engine, engine.refit), 1, 1, new_weights)["positions"] > 60
    network.load_state_dict(new_weights)
    inputs = *self_play.Positions.start(1).features(), np.asarray(0.5, np.float32)
    for got, expected in zip(engine(*inputs), self_play.torch_player(network).evaluate(*inputs), strict=True):
        np.testing.assert_allclose(got, expected, atol=3e-3)
