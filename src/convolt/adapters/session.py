"""An engine behind the interface of `onnxruntime.InferenceSession`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime

import convolt.cpu.session  # noqa: F401 (it must take ONNX Runtime's class before a program puts this one there)
from convolt.adapters.binding import Binding, on_host
from convolt.adapters.options import CALIBRATING, SHARED, check_options
from convolt.adapters.session_engines import Engines, calibrated_once
from convolt.base.errors import Error
from convolt.base.notices import say_once
from convolt.engine.engine import Engine
from convolt.model.devices import find_gpu

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ONNX_RUNTIME_OPTIONS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """An `onnxruntime.InferenceSession` whose `run` and `run_with_iobinding` use convolt wherever it can.

    `providers` do not choose the device, since programs ask only for those that ONNX Runtime says it has.
    `options` are some of `convolt.compile`'s, such as `precision` and `device`.
    """

    __module__ = "convolt"

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        theirs = {name: options.pop(name) for name in _ONNX_RUNTIME_OPTIONS if name in options}
        check_options(options, (*SHARED, "keep_fp32", *CALIBRATING))
        asked = _by_name(providers or (), provider_options)
        kept = {_CUDA: asked[_CUDA]} if _CUDA in asked and _CUDA in onnxruntime.get_available_providers() else {}
        super().__init__(path_or_bytes, sess_options, [*kept.items(), (_CPU, asked.get(_CPU, {}))], **theirs)
        self._name = "the model" if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._said: set[str] = set()
        self._engines: Engines | None = None
        self._gpu = find_gpu(options.get("device", "auto"))
        if self._gpu:
            if "device" not in options:
                chosen = asked.get(_CUDA) or asked.get("TensorrtExecutionProvider", {})
                self._gpu = find_gpu(options.setdefault("device", f"cuda:{chosen.get('device_id') or 0}"))
            declared = {each.name: each.shape for each in self.get_inputs()}
            model, others = calibrated_once(path_or_bytes, options)
            try:
                self._engines = Engines(model, declared, others)
            except Error as error:
                self._say_why("runs", error)
        elif "device" not in options:
            say_once("no NVIDIA GPU was found, so this runs on the CPU, with ONNX Runtime")

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        """The outputs that are named, or all, as a list of arrays."""
        if not self._engines:
            return super().run(output_names, input_feed, run_options)
        try:
            return _run(self._engines.for_call(input_feed), output_names, input_feed)
        except Error as error:
            refusal = error
        results = super().run(output_names, input_feed, run_options)  # a wrong call raises what programs expect
        self._say_why("runs some calls", refusal)
        return results

    def get_providers(self) -> list[str]:
        """The first is CUDA's if `run` uses the GPU."""
        return [_CUDA, _CPU] if self._engines else list(super().get_providers())

    def io_binding(self) -> Any:
        return Binding(self._gpu) if self._engines and self._gpu else super().io_binding()

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if not (self._engines and isinstance(iobinding, Binding)):
            super().run_with_iobinding(iobinding, run_options)
            return
        names, feed = iobinding.call()
        try:
            results = _run(self._engines.for_call(feed), names, feed)
        except Error:  # as for inputs in both places, or a model in parts
            results = self.run(names, {name: on_host(x) for name, x in feed.items()}, run_options)
        iobinding.deliver(results)

    def _say_why(self, verb: str, error: Error) -> None:
        if verb not in self._said:
            self._said.add(verb)
            cause = str(error).removeprefix(f"{self._name}: ").splitlines()[0]
            say_once(f"{self._name} {verb} on ONNX Runtime, not convolt: {cause}")


def _run(engine: Engine, names: Sequence[str] | None, feed: Mapping[str, Any]) -> list[Any]:
    places = {tensor.name: place for place, tensor in enumerate(engine.outputs)}
    if not places.keys() >= set(names or ()):
        raise Error("an output that is asked for is not the engine's")
    results = engine(feed)
    results = results if isinstance(results, tuple) else (results,)
    return [results[places[name]] for name in names] if names else list(results)


def _by_name(providers: Sequence[Any], options: Sequence[Mapping[str, Any]] | None) -> dict[str, Mapping[str, Any]]:
    """A provider is a name, or a name with its options."""
    pairs = zip(providers, options or [{}] * len(providers), strict=True)
    return dict((provider, own) if isinstance(provider, str) else provider for provider, own in pairs)
