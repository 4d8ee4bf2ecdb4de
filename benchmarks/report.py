"""The flags that every benchmark takes, and its results file."""

import argparse
import json
import os
import subprocess
from pathlib import Path
from typing import Any


def new_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--output", type=Path, help="also write the results to this JSON file")
    parser.add_argument("--commit", default=head(), help="what is being measured; default: git's HEAD")
    return parser


def head() -> str:
    return subprocess.getoutput("git rev-parse --short HEAD 2>/dev/null")


def report(args: argparse.Namespace, figures: dict[str, Any]) -> None:
    from convolt.runtime import Device  # not sooner, as a timed build counts its imports
    from convolt.runtime.cuda.driver import gpu_count

    machine = {"gpu": Device().name if gpu_count() else None, "cpu_cores": os.cpu_count()}
    print(text := json.dumps({"commit": args.commit} | machine | figures, indent=1))
    if args.output:
        args.output.write_text(text + "\n")
