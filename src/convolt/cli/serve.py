"""The `serve` command."""

import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from convolt.base.cuda_versions import install_command
from convolt.base.errors import Error
from convolt.cli.flags import Model, Names, option, takes_model
from convolt.serving.signals import handling


@takes_model
def serve(
    model: Model,
    more: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[MODEL...]", help="More to serve. Each is named after its file."),
    ] = None,
    host: Annotated[str, option("ADDRESS", "Where to listen.")] = "127.0.0.1",
    port: Annotated[int, option("N", "The port. 0 picks a free one.", min=0, max=65535)] = 8000,
    max_wait_ms: Annotated[float, option("MS", "How long a request waits for others to share its batch.", min=0)] = 1.0,
    max_queue: Annotated[int, option("N", "The most requests under way for a model.", min=1)] = 256,
    max_body_mib: Annotated[int, option("MIB", "The largest request.", min=1)] = 64,
    watch: Annotated[bool, typer.Option("--watch", help="Take new weights when a model's file changes.")] = False,
    names: Names = None,
) -> None:
    """Serve over HTTP, with the same protocol as Triton.

    Requests share batches of up to --max-batch, so set that. If CONVOLT_TOKEN is set, it is their bearer token.
    """
    if not all(map(find_spec, ("httptools", "prometheus_client", "starlette", "uvicorn"))):
        raise Error(f"serving needs Starlette and Uvicorn; install them with: {install_command('serve')}")
    hangups: list[None] = []
    # Before the imports and the build, which take long. A SIGHUP meanwhile counts once the models are served.
    with handling(lambda: hangups.append(None), "SIGHUP"), handling(sys.exit, "SIGTERM"):
        from convolt.serving import server
        from convolt.serving.served import Limits
        from convolt.vision.names import read_names

        if more and model.weights:
            raise Error("--weights fits one model; put each model's weights beside it, or build engines first")
        files = [model, *(replace(model, path=path) for path in more or ())]
        limits = Limits(max_wait_ms, max_queue, max_body_mib << 20)
        server.serve(files, host, port, limits, read_names(names) if names else None, watch, hangups)
