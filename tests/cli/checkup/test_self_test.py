"""`convolt doctor --self-test`."""

from dataclasses import replace

import pytest

import convolt
from convolt.base.target import Target
from convolt.cli.checkup import self_test
from convolt.cli.checkup.trials import TRIALS
from convolt.engine.reports import describe_engine
from convolt.kernels import families
from convolt.runtime import Device
from tests.kernels.test_every_target import kernels_of
from tests.support.command_line import invoke, succeed

SMALL = next(trial for trial in TRIALS if trial.name == "products, sums and ranking")


def test_its_networks_reach_every_family():
    """A new family needs a trial in cli/checkup/trials.py."""
    reached = set()
    for card in "GTX 1050", "RTX 3060", "H100":
        target = Target.named(card)
        networks = [(trial.model(target.sm_count), trial.options) for trial in TRIALS if trial.suits(target)]
        reached |= {family for family, _ in kernels_of(networks, card)}
    assert reached == set(families.FAMILIES)


@pytest.mark.parametrize("card", ["GTX 1050", "RTX 3060", "H100"])
def test_one_of_its_networks_runs_in_int8(card):
    trial = next(trial for trial in TRIALS if "INT8" in trial.name)
    (plan,) = describe_engine(convolt.compile(trial.model(4), target=card))["plans"]
    assert sum("int8)" in launch["summary"] for launch in plan["launches"]) == 3


@pytest.mark.slow
def test_a_sound_gpu_passes(gpu):
    printed = succeed("doctor", "--self-test")
    assert printed.count("correct, error") == sum(trial.suits(Device().target()) for trial in TRIALS)
    assert "System:   Linux" in printed


def test_a_wrong_answer_fails_its_network_and_the_command(gpu, monkeypatch):
    real = self_test.compile

    def with_other_columns_on_the_gpu(model, device, **options):
        other = replace(SMALL, constants=SMALL.constants | {"chosen": SMALL.constants["chosen"] + 1})
        batch = model.graph.input[0].type.tensor_type.shape.dim[0].dim_value
        return real(model if device == "cpu" else other.model(batch), device=device, **options)

    monkeypatch.setattr(self_test, "compile", with_other_columns_on_the_gpu)
    monkeypatch.setattr(self_test, "TRIALS", [SMALL])
    code, printed = invoke("doctor", "--self-test")
    assert "1 of the self-test's networks failed" in code
    assert "FAILED: its output is off by" in printed


def test_with_no_gpu_it_fails_after_the_report(no_gpu):
    code, printed = invoke("doctor", "--self-test")
    assert "the device is the CPU" in code
    assert "Packages:" in printed
