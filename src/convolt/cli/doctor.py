"""`convolt doctor`."""

import json
from typing import Annotated

import typer

from convolt.base.errors import Error
from convolt.base.progress import progress
from convolt.cli import printing
from convolt.cli.flags import AsJson, Device

SelfTest = Annotated[bool, typer.Option("--self-test", help="Also run and check each kind of kernel on the GPU.")]


def doctor(device: Device = "auto", self_test: SelfTest = False, as_json: AsJson = False) -> None:
    """Check the installation, and say how to fix it.

    Shows the GPU, the driver and the CUDA compiler (NVRTC), and runs a small network.
    """
    from convolt.cli.checkup.doctor import examine

    with progress("Checking the installation"):
        report = examine(device)
    try:
        if self_test and report["works"]:
            from convolt.cli.checkup.self_test import run_trials

            with progress("Testing the kernels"):
                report["self_test"] = run_trials(device)
    finally:
        print(json.dumps(report, indent=2) if as_json else _as_text(report))
    if not report["works"]:
        raise Error("the small network did not run correctly")
    if failures := [trial for trial in report.get("self_test", ()) if trial["error"]]:
        raise Error(f"{len(failures)} of the self-test's networks failed; please put the above in a bug report")


def _as_text(report: printing.Report) -> str:
    gpus = [f"{gpu['device']}, {gpu['name']}, {gpu['target']}, tier {gpu['tier']}" for gpu in report["gpus"]]
    nvrtc, network = report["nvrtc"], report["network"]
    packages = ", ".join(f"{name} {version}" for name, version in report["packages"].items() if version)
    lines = [
        *(f"GPU:      {gpu}" for gpu in gpus or ["none"]),
        f"System:   {report['system']}, Python {report['python']}",
        f"Driver:   {'CUDA ' + report['driver'] if report['driver'] else 'none'}",
        f"NVRTC:    {'{version} ({path})'.format(**nvrtc) if nvrtc else 'none'}",
        f"Packages: {packages}",
        f"Network:  FAILED: {network['error']}"
        if network["error"]
        else "Network:  correct on {device} ({device_name}), relative error {relative_error:.1e}".format(**network),
    ]
    if trials := report.get("self_test"):
        lines += ["", f"Self-test, in {sum(trial['seconds'] for trial in trials):.0f} s", *map(_trial_line, trials)]
    for each in report["problems"]:
        lines += ["", f"Problem:  {each['problem']}", "Fix:      " + each["fix"].replace("\n", "\n" + 10 * " ")]
    return "\n".join(lines)


def _trial_line(trial: printing.Report) -> str:
    outcome = f"FAILED: {trial['error']}" if trial["error"] else f"correct, error {trial['relative_error']:.1e}"
    return f"  {trial['name']:<28}  {outcome}  ({', '.join(trial['kernels'])})"
