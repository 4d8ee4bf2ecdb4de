"""Reports as text. They are plain lines, so that they read the same in a terminal, a pipe and a log."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from convolt.analysis.report.parts import part_lines
from convolt.analysis.report.reasons import reason_lines
from convolt.base.text import duration, figure, printable

Report = dict[str, Any]
_SAMPLES_SHOWN = 8


class Counter:
    """A progress bar. What is printed on the same terminal goes above it."""

    def __init__(self, what: str) -> None:
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        self._bar = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task(what, total=None)

    def expect(self, total: int | None) -> None:
        self._bar.update(self._task, total=total)

    def count(self, records: Iterable[Report]) -> Iterator[Report]:
        for record in records:
            yield record
            self._bar.advance(self._task)

    def __enter__(self) -> "Counter":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:  # some versions would print an empty line
            self._bar.stop()


def report(content: Report, as_json: bool, as_text: Callable[[Report], None]) -> None:
    if as_json:
        print(json.dumps(content, indent=2))
    else:
        print(f"Device: {content['device']} ({content['device_name']})")
        as_text(content)


def built(engine: Report, path: Path, seconds: float) -> None:
    if engine["plans"]:
        content = f"{engine['kernels']} kernels for {engine['target']}, tier {engine['tier']}"
    else:
        content = f"no kernels yet: {_why_no_kernels(engine)}"
    print(f"Wrote {path} ({_bytes(path.stat().st_size)}) in {seconds:.1f} s, with {content}")


def description(engine: Report) -> None:
    if engine["target"]:
        print(f"Built for: {engine['target']}, tier {engine['tier']}, {engine['precision']}")
    if engine["keep_fp32"]:
        print(f"Kept in float32: {printable(', '.join(engine['keep_fp32']))}")
    for line in reason_lines(engine["why_in_floats"]):
        print(line)
    fixed = engine["why_batch_is_fixed"]
    print(f"Batch: fixed, because {fixed}" if fixed else f"Batch: any, up to {engine['max_batch']} in one pass")
    for side in "inputs", "outputs":
        print(f"\n{side.title()}")
        _table(
            (x["name"], _shape(x["shape"]), x["dtype"], x["layout"], "batched" if x["batched"] else "")
            for x in engine[side]
        )
    if engine.get("parts"):
        print("", *part_lines(engine["parts"]), sep="\n")
        return
    if not engine["plans"]:
        print(f"\nNo kernels: {_why_no_kernels(engine)}")
        return
    print("\nGPU memory")
    _table((part.replace("_", " "), _bytes(size)) for part, size in engine["memory_bytes"].items())
    card = engine["card"]
    if engine["fits_card"] is False:
        needed = _bytes(sum(engine["memory_bytes"].values()))
        print(f"  This will not fit the {card['name']}: it needs {needed}, and the card has {card['memory_gib']} GiB.")
        print("  Use a smaller --max-batch or --shape, or --tile for a large image.")
    for plan in engine["plans"]:
        _kernels(plan, engine["precision"])
    facts = "{name} ({sm_count} multiprocessors, {megahertz} MHz, {gb_per_second} GB/s)".format(**card)
    print(f"\nThe estimates assume: {facts}.")
    if engine["int8_tops"]:
        print(f"Its limit in eight bits is taken as {figure(engine['int8_tops'])} TOP/s.")
    print('For another card, name it, as in --target "RTX 3060".')


def _kernels(plan: Report, precision: str) -> None:
    print(f"\nKernels for batches up to {plan['max_batch']}")
    numbered = [(str(number), launch) for number, launch in enumerate(plan["launches"], 1)]
    _table(
        (number, x["kernel"], f"~{duration(x['estimated_us'])}", _types(x), x["summary"], ", ".join(x["layers"]))
        for number, x in numbered
    )
    print(f"  About {duration(plan['estimated_us'])} in all. These are estimates; `convolt profile` measures.")
    wide = [(number, x["why_dtype"]) for number, x in numbered if x["dtype"] == "float32" and precision != "fp32"]
    for reason in dict.fromkeys(why for _, why in wide if why):
        print(f"  In float32, {', '.join(number for number, why in wide if why == reason)}: {printable(reason)}")


def _types(launch: Report) -> str:
    """That of its result, after the one that it multiplies in if it goes into eight bits or out of them."""
    changes = launch["type"].endswith("int8") != launch["dtype"].endswith("int8")
    return f"{launch['type']} to {launch['dtype']}" if changes else str(launch["dtype"])


def outputs(run: Report) -> None:
    for output in run["outputs"]:
        figures = "".join(f", {name} {output[name]:.6g}" for name in ("min", "mean", "max") if output[name] is not None)
        warning = f", {output['not_finite']} values are NaN or infinite" if output["not_finite"] else ""
        print(f"\n{output['name']}: {_shape(output['shape'])} {output['dtype']}{figures}{warning}")
        samples = output["top"] or []
        for sample, guesses in enumerate(samples[:_SAMPLES_SHOWN]):
            if len(samples) > 1:
                print(f" sample {sample}")
            _table((f"class {guess['index']}", f"{guess['score']:.6g}", guess["name"] or "") for guess in guesses)
        if len(samples) > _SAMPLES_SHOWN:
            print(f" and {len(samples) - _SAMPLES_SHOWN} more samples: see --json or --output")


def detections(records: Iterable[Report], as_json: bool, are_several: bool) -> None:
    """Each box of an image, or one line for a video's frame. The error of a lone source is left to the caller."""
    for record in records:
        source = record["source"].encode(errors="replace").decode()
        if "error" in record and are_several:
            print(f"convolt: {record['error']}", file=sys.stderr)
        if as_json:
            print(json.dumps(record), flush=True)
        elif "frame" in record:
            where = f"{source}: " if are_several else ""
            print(f"{where}frame {record['frame']} at {record['time']:.3f} s: {_tally(record)}", flush=True)
        elif "error" not in record:
            print(f"{source}: {_tally(record)}")
            _table((x["label"], f"{x['score']:.3f}", *(f"{at:.0f}" for at in x["box"])) for x in record["detections"])


def speed(frames: int, dropped: int, seconds: Mapping[str, float]) -> None:
    """On stderr, so that the results stay alone in a pipe."""
    total, skipped = sum(seconds.values()), f" ({dropped} more were dropped)" if dropped else ""
    parts = ", ".join(f"{part} {duration(1e6 * time / frames)} ({time / total:.0%})" for part, time in seconds.items())
    print(f"{frames} frame(s) in {total:.2f} s{skipped}: {figure(frames / total)} frames a second", file=sys.stderr)
    print(f"For each frame: {parts}", file=sys.stderr)


def _tally(record: Report) -> str:
    labels = [found["label"] for found in record["detections"]]
    tally = ", ".join(f"{label} x {labels.count(label)}" for label in dict.fromkeys(labels)) or "nothing found"
    return tally + (" (from only the best candidates)" if record["truncated"] else "")


def timing(timed: Report) -> None:
    print(f"Batch: {timed['batch']}")
    rival, rows = timed["against"], [("GPU only", timed["gpu_only"]), ("Host to host", timed["host_to_host"])]
    _table(
        (
            label,
            f"median {figures['median_ms']:.4g} ms",
            f"p99 {figures['p99_ms']:.4g} ms",
            f"{figures['samples_per_second']:,.0f} samples/s",
            f"({figures['runs']} runs)",
        )
        for label, figures in (*rows, (rival and rival["name"], rival))
        if figures
    )
    if rival:
        print(f"  {rival['name']} takes {rival['median_ms'] / timed['host_to_host']['median_ms']:.3g} times as long")


def timings(timed: Report) -> None:
    first, *others = timed["batches"]
    timing(first)
    for each in others:
        timing(each)
        ratios = (
            f"{each[kind]['samples_per_second'] / first[kind]['samples_per_second']:.3g} times {label}"
            for kind, label in (("gpu_only", "on the GPU"), ("host_to_host", "host to host"))
            if each[kind] and first[kind]
        )
        print(f"  Throughput against batch {first['batch']}: {', '.join(ratios)}")


def demo(result: Report) -> None:
    print(f"Built the reversi network in {result['build_seconds']:.2f} s")
    errors = ", ".join(f"{name} {error:.1e}" for name, error in result["relative_errors"].items())
    verdict = "Matches" if result["matches"] else "DOES NOT MATCH"
    print(f"{verdict} the reference: relative error {errors} (limit {result['tolerance']:.0e})")
    timing(result)


def _why_no_kernels(engine: Report) -> str:
    if engine["runs_in_parts"]:
        return "with --fallback cpu, the parts for the GPU are built when it is opened at a size"
    if engine["target"]:
        return "with a dynamic size, they are chosen at the first call; give --sizes to choose them now"
    return "this is the CPU path; give --target, such as sm_90, to build for a GPU"


def _table(rows: Iterable[Sequence[str]]) -> None:
    lines = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _shape(shape: Sequence[int | None]) -> str:
    from convolt.base.arrays import format_shape

    return format_shape(tuple(shape))


def _bytes(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count / 2**10:.1f} KiB"
