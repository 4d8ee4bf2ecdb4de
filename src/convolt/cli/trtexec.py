"""For a command line with trtexec's flags, the convolt command that does the same."""

import shlex
from collections.abc import Collection, Sequence

_PRECISIONS = {"--int8": "int8", "--bf16": "bf16", "--fp16": "fp16", "--best": "fp16"}  # the first that is given wins
_SHAPES = "--shapes", "--optShapes", "--maxShapes", "--minShapes"
_RENAMED = {"--calib": "--calibration", "--duration": "--seconds", "--infStreams": "--contexts"}
_WITH_VALUES = "--onnx", "--loadEngine", "--saveEngine", *_SHAPES, *_RENAMED


def matching_command(arguments: Sequence[str], commands: Collection[str]) -> str | None:
    """None unless one of the flags is trtexec's alone."""
    given: dict[str, str] = {}
    others, words = [], iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in _WITH_VALUES:
            given[flag] = value if equals else next(words, "")
        elif flag in _PRECISIONS:
            given[flag] = ""
        else:
            others.append(word)
    if not given:
        return None
    is_ours = bool(others) and others[0] in commands
    command, *kept = others if is_ours else ["build" if "--saveEngine" in given else "bench"]
    kept = kept if is_ours else [word for word in others if word.startswith("--device=")]
    model = given.get("--onnx") or given.get("--loadEngine") or ("" if is_ours else "MODEL")
    line = ["convolt", command, *filter(None, [model]), *kept]
    line += ["-o", given["--saveEngine"]] if "--saveEngine" in given else []
    precision = next((name for flag, name in _PRECISIONS.items() if flag in given), None)
    if precision or (not is_ours and "--onnx" in given):  # trtexec's default is not ours
        line += ["--precision", precision or "fp32"]
    for shape in next((given[flag].split(",") for flag in _SHAPES if flag in given), []):
        line += ["--shape", "=".join(shape.replace("'", "").rsplit(":", 1))]
    if (largest := given.get("--maxShapes", "").split(",")[0].rpartition(":")[2].partition("x")[0]).isdecimal():
        line += ["--max-batch", largest]
    for flag, ours in _RENAMED.items():
        line += [ours, given[flag]] if flag in given and (ours != "--seconds" or command == "bench") else []
    left_out = [word for word in others if word.startswith("-") and word not in kept]
    return shlex.join(line) + (f"\nIt leaves out {', '.join(left_out)}" if left_out else "")
