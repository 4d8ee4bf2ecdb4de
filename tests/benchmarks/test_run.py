"""The benchmark's own conduct, with a stand-in for the GPU's part."""

import json
from collections import Counter
from functools import partial

import pytest

from benchmarks import contest, run, table
from benchmarks.chart import bar_chart
from benchmarks.suites import SUITES
from benchmarks.turns import BURSTS, medians_in_turns
from tests.support.libraries import required


@pytest.fixture
def bench(monkeypatch, tmp_path):
    def results_of(*arguments, faults=None):
        monkeypatch.setenv("FAULTS", json.dumps(faults or {}))
        run.main([*arguments, "-o", str(tmp_path / "results.json")])
        return json.loads((tmp_path / "results.json").read_text())

    monkeypatch.setattr(contest, "MEASUREMENT", "tests.benchmarks.stand_in:StandIn")
    return results_of


@pytest.mark.parametrize(
    ("fault", "message"),
    [("wrong", "wrong"), ("killed", "its process ended during build"), ("refused", "refused")],
)
def test_a_failure_writes_no_results_and_holds_up_no_other_workload(bench, tmp_path, fault, message):
    with pytest.raises(SystemExit, match=f"^reversi-b8: {message}"):
        bench("reversi-b8", "idn-256", faults={"reversi-b8": fault})
    assert not (tmp_path / "results.json").exists()
    failed = json.loads((tmp_path / "results.failed.json").read_text())
    shown = table.markdown(failed, ["Workload", "convolt, ms", "Ratio"]).splitlines()[-2:]
    word = {"wrong": "wrong result", "killed": "failed"}.get(fault, fault)
    assert shown == [f"| reversi-b8 | {word} |  |", "| idn-256 | 2.000 | **0.50** |"]


@pytest.mark.slow
def test_a_worker_that_hangs_is_ended(bench):
    with pytest.raises(SystemExit, match="build took over 3 s"):
        bench("idn-256", "--patience", "3", faults={"idn-256": "hangs"})


def test_a_refused_deployed_network_is_shown_beside_its_peers(bench):
    results = bench("crnn-b32", faults={"crnn-b32": "refused"})
    assert table.markdown(results, ["Workload", "convolt, ms", "Best peer, ms"]).endswith("| refused | 1.000 |")


def test_a_rival_is_timed_in_the_same_run(bench):
    arguments = "idn-256", "--precision", "bf16", "--against", "fp16", "--within"
    assert bench(*arguments, "11")["workloads"][0]["ms"] == {"convolt": 2.2, "rival": 2.0}
    with pytest.raises(SystemExit, match=r"10\.0% slower"):
        bench(*arguments, "5")


def test_eight_bits_are_held_against_the_peers_and_each_tier_against_its_own_float16(bench):
    titles = ["Over the best peer", "Over `fp16`", "Tier `mma`, over its `fp16`"]
    assert table.markdown(bench("unet-2048"), titles).endswith("| **2.00** | 4.00 | 8.00 |")
    assert bench("crnn-b32", "--quick", "--precision", "int8")["workloads"][0]["ms"] == {"convolt": 2.0, "int8": 0.5}


def test_a_wrong_result_in_eight_bits_fails_and_shows_no_time(bench, tmp_path):
    with pytest.raises(SystemExit, match="wrong or refused in int8"):
        bench("crnn-b32", faults={"crnn-b32": "wrong in int8"})
    failed = json.loads((tmp_path / "results.failed.json").read_text())
    assert table.markdown(failed, ["convolt, ms", "`int8`, ms", "Over `fp16`"]).endswith("| 2.000 | wrong result |")


def test_part_of_a_suite_is_not_published(bench):
    results = bench("crnn-b32")
    with pytest.raises(SystemExit, match="whole suites"):
        table.files_from(results)
    results["workloads"] = [results["workloads"][0] | {"name": name} for name in SUITES["deployed"]]
    assert table.files_from(results) == {"deployed": results}


def test_each_runner_goes_first_as_often_as_the_others():
    order = []
    bursts = {name: partial(lambda name: order.append(name) or 1.0, name) for name in "abc"}
    assert medians_in_turns(bursts) == dict.fromkeys("abc", 1.0)
    assert Counter(order) == dict.fromkeys("abc", BURSTS)
    assert Counter(order[::3]) == dict.fromkeys("abc", BURSTS // 3)


def test_the_chart_says_what_it_shows():
    chart = bar_chart({"slow": 0.5, "unknown": "refused"}, "Test GPU")
    assert all(words in chart for words in ("Test GPU", "higher is better", "0.50", ">refused<"))


def test_the_suites_name_every_network():
    required("torch")
    from benchmarks.deployed import DEPLOYED
    from benchmarks.workloads import WORKLOADS

    assert (SUITES["workloads"], SUITES["deployed"]) == (tuple(WORKLOADS), tuple(DEPLOYED))


@pytest.mark.gpu
def test_a_real_run_checks_eight_bits_against_their_meaning(gpu, tmp_path):
    required("torch")
    run.main(["connect4-b1024", "--quick", "--precision", "int8", "--also", "sm_86-int8", "-o", str(tmp_path / "x")])
    (row,) = json.loads((tmp_path / "x").read_text())["workloads"]
    assert row["ms"].keys() == {"convolt", "int8", "sm_86-int8"}
    assert 1e-3 < row["int8"]["qdq_error"] < 0.2
