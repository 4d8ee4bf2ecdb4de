"""Real models and images, which live outside the project."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("CONVOLT_MODELS") or Path(__file__).parents[3] / "shared" / "models").resolve()


def model_path(name):
    path = FOLDER / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is missing; set CONVOLT_MODELS")
    return path
