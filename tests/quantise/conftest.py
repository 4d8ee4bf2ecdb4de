import pytest

from convolt.compiler import images
from convolt.plan.plan import KernelImage


@pytest.fixture
def no_kernels(monkeypatch):
    monkeypatch.setattr(images, "build_images", lambda sources, _: [KernelImage(b"", "", b"", 0)] * len(sources))
