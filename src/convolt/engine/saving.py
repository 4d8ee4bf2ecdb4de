"""A network to and from an engine file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from convolt.base.errors import Error
from convolt.base.notices import say_once
from convolt.engine.devices import choose_target, runs_on
from convolt.engine.network import Network
from convolt.engine.options import Options
from convolt.engine.signature import Signature
from convolt.engine.source import Source
from convolt.plan.engine_file import EngineFile, read_engine, write_engine
from convolt.runtime import Device


def save_network(network: Network, path: Path) -> None:
    """The signature belongs to the cache: it is read back only beside a program that is still good."""
    saved = {"build": network.options.to_json(), "signature": network.signature.to_json()}
    with network.lock:
        source, program = network.source, network.main_program()
        write_engine(path, EngineFile(source.serialised(), saved | {"state_keys": source.state_keys}, program))


def load_source(path: Path) -> tuple[Source, Options]:
    file = read_engine(path)
    with _understanding(path):
        return _source_in(file), Options.from_json(file.options["build"])


def load_network(path: Path, gpu: Device | None) -> Network:
    file = read_engine(path)
    source, program = _source_in(file), file.program
    with _understanding(path):
        options = Options.from_json(file.options["build"])
        if program and (not gpu or runs_on(program.target, gpu)):
            return Network(source, options, program.target, Signature.from_json(file.options["signature"]), program)
    built_for = program.target if program else choose_target(options, None)
    if gpu and built_for and not runs_on(built_for, gpu):
        options, why = replace(options, target=None), f"was built for {built_for.name}"
    else:
        why = "has no kernels that this version of convolt can use"
    network = Network(source, options, choose_target(options, gpu))
    if gpu and network.target and (program or network.signature.usual_shapes):
        say_once(
            f"{path} {why}, so it is being built again for {network.target.name}; "
            f"to keep the result, run: convolt build {path} -o {path}"
        )
    return network


def _source_in(file: EngineFile) -> Source:
    return Source(file.source, file.options.get("state_keys"))


@contextmanager
def _understanding(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, Error) as error:
        raise Error(
            f"the engine {path} has options that this convolt does not know ({error}); "
            "upgrade convolt, or build the engine again"
        ) from error
