"""Time convolt beside its peers, or beside another version or precision of itself, and check its outputs."""

import argparse
import json
import os
import sys
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import table
from benchmarks.checkouts import source_folder
from benchmarks.contest import Row, Settings, Side, measure
from benchmarks.report import head
from benchmarks.suites import INT8_BUILDS, OTHER_BUILDS, SUITES, TIERED
from benchmarks.turns import ORDER

_PRECISIONS = "fp16", "bf16", "fp32"
_NAMES = [name for suite in SUITES.values() for name in suite]


def main(arguments: list[str] | None = None) -> None:
    args = _parser().parse_args(arguments)
    names = _chosen(args.names) or (TIERED if args.precision == "fp32" else _NAMES)
    ours = Side("fp16" if args.precision == "int8" else args.precision)
    with_peers = not (args.quick or args.against)
    builds = {name: _other_builds(name, args, with_peers) for name in names}
    settings = Settings(ours, _rival(args.against, ours), with_peers, builds, args.patience)
    is_published_method = with_peers and args.precision in ("fp16", "fp32")

    results: Row = {"commit": args.commit}
    results |= {"cpu_cores": os.cpu_count(), "precision": ours.precision, "order": ORDER}
    rows = []
    for members in SUITES.values():  # both at once would not fit in the GPU's memory
        if chosen := [name for name in members if name in names]:
            for row in measure(chosen, settings, results):
                print(_describe(row), flush=True)
                rows.append(row)
    results["workloads"] = rows

    if failures := [f"{row['name']}: {why}" for row in rows if (why := _failure(row, args.within))]:
        if args.output:
            args.output.with_suffix(".failed.json").write_text(json.dumps(results, indent=1) + "\n")
        sys.exit("\n".join(failures))
    if args.output:
        args.output.write_text(json.dumps(results, indent=1) + "\n")
    elif is_published_method and args.also is None and set(args.names) <= set(SUITES):
        table.publish([results])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"workloads, deployed, or patterns of {', '.join(_NAMES)}")
    add("--quick", action="store_true", help="time convolt alone")
    add("--precision", choices=[*_PRECISIONS, "int8"], default="fp16", help="int8 is timed beside fp16")
    add("--fp32", dest="precision", action="store_const", const="fp32", help="beside cuDNN with TF32 off")
    add("--against", metavar="RIVAL", help="in place of the peers: a precision, a commit or the folder of a checkout")
    add("--within", type=float, metavar="PERCENT", help="fail if a workload is slower than its rival by more")
    add("--also", nargs="*", choices=OTHER_BUILDS | INT8_BUILDS, help="other builds; default: all, beside the peers")
    add("--patience", type=float, default=600, metavar="SECONDS", help="for one step of one workload")
    add("-o", "--output", type=Path, help="default for whole suites with their peers: publish the results")
    add("--commit", default=head(), help="what is being measured; default: git's HEAD")
    return parser


def _other_builds(name: str, args: argparse.Namespace, with_peers: bool) -> tuple[str, ...]:
    if args.also is not None or args.precision == "int8":
        return tuple(dict.fromkeys([*(args.also or ()), *["int8"] * (args.precision == "int8")]))
    if not with_peers or args.precision != "fp16":
        return ()
    return *(OTHER_BUILDS if name in SUITES["workloads"] else ()), *(INT8_BUILDS if name in TIERED else ["int8"])


def _chosen(patterns: list[str]) -> list[str]:
    found = {
        pattern: SUITES.get(pattern) or [name for name in _NAMES if fnmatch(name, pattern)] for pattern in patterns
    }
    if unknown := [pattern for pattern in patterns if not found[pattern]]:
        sys.exit(f"unknown workload: {', '.join(unknown)}")
    return [name for names in found.values() for name in names]


def _rival(against: str | None, ours: Side) -> Side | None:
    if against is None:
        return None
    return Side(against) if against in _PRECISIONS else Side(ours.precision, source_folder(against))


def _percent_slower(row: Row) -> float | None:
    times = row.get("ms", {})
    return 100 * (times["convolt"] / times["rival"] - 1) if {"convolt", "rival"} <= times.keys() else None


def _describe(row: Row) -> str:
    parts = [f"{runner} {ms:.4f}" for runner, ms in row.get("ms", {}).items()]
    if (slower := _percent_slower(row)) is not None:
        parts.append(f"{slower:+.1f}% time over the rival's")
    if ratio := table.ratio(row):
        parts.append(f"ratio {ratio:.2f}")
    if "relative_error" in row:
        parts.append(f"error {row['relative_error']} (PyTorch's {row['torch_error']})")
    if ratio := table.ratio(row, "int8"):
        parts.append(f"int8 ratio {ratio:.2f}")
    parts += [f"int8 {row['int8']}"] if "int8" in row else []
    parts += [f"refused: {row['refused'][:200]}"] if "refused" in row else []
    parts += ["FAILED"] if _failure(row, None) else []
    return f"{row['name']}: {', '.join(parts)}"


def _failure(row: Row, within: float | None) -> str | None:
    """Only a deployed network may be refused: the others have always run."""
    if "error" in row:
        return str(row["error"])
    if "refused" in row:
        return None if row["name"] in SUITES["deployed"] else f"refused: {row['refused']}"
    if not row["accurate"]:
        return f"wrong: its error is {row['relative_error']}, and those of its other builds {row['other_errors']}"
    if not row.get("int8", {"accurate": True}).get("accurate"):
        return f"wrong or refused in int8: {row['int8']}"
    if not row.get("rival", {}).get("accurate", True):
        return f"its rival is wrong, with an error of {row['rival']['relative_error']}"
    if within is not None and (slower := _percent_slower(row) or 0) > within:
        return f"{slower:.1f}% slower than its rival"
    return None


if __name__ == "__main__":
    main()
