from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convolt.runtime import Device
from convolt.runtime.cuda.driver import OUT_OF_MEMORY
from convolt.runtime.cuda.memory import PinnedMemory
from convolt.runtime.transfer import uploader as uploading
from convolt.runtime.transfer.uploader import Uploader

VIEWS = {
    "whole": lambda x: x,
    "mirrored": lambda x: x[::-1, :, ::-1],
    "cropped": lambda x: x[5:-3, 7:-2],
    "every other column": lambda x: x[:, ::2],
    "transposed": lambda x: x.transpose(1, 0, 2),
    "one grey plane": lambda x: np.broadcast_to(x[..., :1], x.shape),
    "one row": lambda x: x[:1],
}


@pytest.fixture
def uploader(gpu):
    with closing(Uploader(Device())) as made:
        yield made


@pytest.fixture
def staged(monkeypatch):
    """The size of each array that went through the uploader's pinned memory."""
    sizes, stream_all = [], uploading.stream_all

    def counted(copies):
        sizes.extend(copy.source.nbytes for copy in copies)
        stream_all(copies)

    monkeypatch.setattr(uploading, "stream_all", counted)
    return sizes


def frame(height=720, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, 1281, 3), np.uint8)


def assert_arrive(uploader, frames):
    for got, want in zip(uploader.upload_all(frames), frames, strict=True):
        assert_array_equal(got.numpy(), want, strict=True)


@pytest.mark.parametrize("height", [10, 720])
def test_any_views_arrive_together(uploader, staged, height):
    frames = [view(frame(height, seed)) for seed, view in enumerate(VIEWS.values())]
    assert_arrive(uploader, frames)
    assert staged == ([x.nbytes for x in frames] if height > 10 else [])


def test_a_frame_that_is_pinned_already_is_not_copied_again(uploader, staged):
    pinned = PinnedMemory(uploader.gpu, frame().nbytes).as_bytes().reshape(frame().shape)
    pinned[...] = frame()
    assert_arrive(uploader, [pinned, pinned[::-1], pinned[:, 1:], frame(400)])
    assert staged == [pinned[:, 1:].nbytes, frame(400).nbytes]


def test_frames_past_the_limit_on_pinned_memory_arrive_too(monkeypatch, uploader, staged):
    monkeypatch.setattr(uploading, "MOST_PINNED_BYTES", 4 << 20)
    assert_arrive(uploader, [frame(720), frame(720, 1), frame(100)])
    assert staged == [frame(720).nbytes, frame(100).nbytes]


def test_frames_arrive_if_no_memory_can_be_pinned(emulator, uploader, staged):
    emulator.fail("cuMemHostAlloc", OUT_OF_MEMORY)
    assert_arrive(uploader, [frame()])
    assert not staged


def test_pinned_memory_is_used_again_grows_and_is_freed_on_closing(emulator, uploader):
    pinned_before, freed_before = emulator.calls("cuMemHostAlloc"), emulator.calls("cuMemFreeHost")
    for height, pinnings in (400, 1), (300, 1), (720, 2), (400, 2):
        assert_arrive(uploader, [frame(height, height)])
        assert emulator.calls("cuMemHostAlloc") == pinned_before + pinnings
    assert emulator.calls("cuMemFreeHost") == freed_before + 1
    uploader.close()
    assert emulator.calls("cuMemFreeHost") == freed_before + 2


def test_callers_at_once_each_get_their_own_frames(uploader, staged):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_arrive(uploader, [frame(300 + seed, seed)]), range(24)))
    assert len(staged) == 24
