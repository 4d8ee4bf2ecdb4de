"""Class names."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from convolt.base.errors import Error
from convolt.engine.engine import Engine, core_of
from convolt.readers.files import blaming, read_text

_LITERAL = re.compile(r"""[\[{]\s*["'0-9].*[]}]""", re.DOTALL)  # as ImageNet's names often are, in a .txt file


def read_names(path: Path) -> list[str]:
    """One class a line, or a JSON, YAML or Python list or dict of them."""
    with blaming("cannot read the class names"):
        text = read_text(path).rstrip()
        if path.suffix.lower() in (".json", ".yaml", ".yml") or _LITERAL.fullmatch(text):
            return _structured_names(path, text)
        names = [line.strip() for line in text.split("\n")]
        for number, name in enumerate(names, 1):
            if "\N{REPLACEMENT CHARACTER}" in name:
                raise Error(f"line {number} of {path} is not UTF-8; save the file in that encoding")
    return names


def _structured_names(path: Path, text: str) -> list[str]:
    """A list, or a dict by number; maybe under the key that Ultralytics or Hugging Face gives it."""
    import yaml

    is_json = path.suffix.lower() == ".json"
    try:
        content = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)  # so `no` and `010` stay names
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise Error(f"{path} is not valid {'JSON' if is_json else 'YAML'}: {error}") from error
    if isinstance(content, dict):
        content = content.get("names", content.get("id2label", content))
    if isinstance(content, dict):
        by_number = {str(number): name for number, name in content.items()}
        content = [by_number.get(str(number)) for number in range(len(content))]
    if not (isinstance(content, list) and content and all(type(name) in (str, int) for name in content)):
        raise Error(f"{path} must hold a list of names, or a dict of them by number from 0; or write one name a line")
    return list(map(str, content))


def class_names_of(detector: Engine, given: Sequence[str] | None) -> list[str]:
    """Those that are `given`, else those in the model's metadata, else none."""
    from convolt.model.stages.heads import UNNAMED_CLASSES, class_names, metadata_of

    if given is None:
        with core_of(detector).network.lock:
            return class_names(metadata_of(core_of(detector).network.source.model))
    if not isinstance(given, Sequence) or not all(isinstance(name, str) for name in given):
        raise Error("names must be a list of class names, or the path of a file of them")
    (count,) = detector.inputs[2].shape
    if count not in (len(given), UNNAMED_CLASSES):
        raise Error(f"there are {len(given)} class names, but the model has {count} classes")
    return list(given)
