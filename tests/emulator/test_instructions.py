"""Sound kernels give the right answer, here and on a real GPU, and each planted bug shows on the emulator."""

import ctypes
import re

import numpy as np
import pytest

from convolt.base.target import Target
from convolt.kernels.core.source import KernelSource
from tests.emulator import register_check
from tests.emulator.harness import Buffer, Bug, launch, sample, tensor_map
from tests.emulator.images import PTX_HEADERS, build_images
from tests.emulator.toolchain import HERE

pytestmark = pytest.mark.usefixtures("context")


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float16)


def reverse(bug=Bug.NONE):
    x = np.arange(12 * 64, dtype=np.float32).reshape(12, 64)
    y = Buffer(x.shape)
    launch(sample("reverse", bug), [Buffer.of(x), y], (2, 3, 2), 64, 256)
    return y.read(), x[:, ::-1]


def product(bug=Bug.NONE, row_bytes=128, skipped_rows=0):
    steps, width = 5, row_bytes // 2
    a, b, y = integers(70, steps * width - 8), integers(16, steps * width - 8), Buffer((64, 16))
    maps = [tensor_map(a, (width, 72), swizzle=row_bytes), tensor_map(b, (width, 16), swizzle=row_bytes)]
    source = sample("product", bug, STEPS=steps, ROW_BYTES=row_bytes, SKIPPED_ROWS=skipped_rows)
    launch(source, [*maps, y], (1,), 160, 24 * 1024)
    return y.read(), np.pad(a, [(0, 2), (0, 0)])[skipped_rows:][:64].astype(np.float32) @ b.T


def swap(bug=Bug.NONE):
    x = integers(2, 2, 32, 2, 2, 2)  # cluster, block, row, pair of words, word, half
    y = Buffer(x.shape, x.dtype)
    launch(sample("swap", bug), [Buffer.of(x), y], (4,), 32, 1032, cluster=2)
    return y.read(), x[:, ::-1, :, :, ::-1]


def load_tensor(descriptor, shape, corner, bug=Bug.NONE, is_im2col=False):
    y, size = Buffer(shape, "float16"), 2 * int(np.prod(shape))
    source = sample("tensor_load", bug, BYTES=size, IS_IM2COL=is_im2col)
    launch(source, [descriptor, y, *map(ctypes.c_int, corner)], (1,), 32, size + 8)
    return y.read()


def box(bug=Bug.NONE):
    x = integers(2, 5, 6, 24)
    got = load_tensor(tensor_map(x, (16, 7, 3, 1), steps=(1, 2, 1, 1)), (3, 4, 16), (16, -1, 3, 1), bug)
    return got, np.pad(x[1], [(0, 1), (1, 1), (0, 8)])[3:6, 0:7:2, 16:]


def im2col():
    x = integers(2, 5, 6, 8)  # under a 3 x 3 filter with stride 2 and padding 1, tap (1, 2), from the second pixel
    descriptor = tensor_map(x, (8, 24), steps=(1, 2, 2, 1), corners=((-1, -1), (-1, -1)))
    got = load_tensor(descriptor, (24, 8), (0, 1, -1, 0), is_im2col=True)
    return got, np.pad(x, [(0, 1), (1, 1), (1, 1), (0, 0)])[:, 1:6:2, 2:8:2].reshape(-1, 8)[1:25]


@pytest.mark.parametrize("kernel", [reverse, *(pytest.param(x, marks=pytest.mark.hopper) for x in (swap, box, im2col))])
def test_sound_kernels(kernel):
    np.testing.assert_array_equal(*kernel())


@pytest.mark.hopper
@pytest.mark.parametrize(("row_bytes", "skipped_rows"), [(128, 0), (128, 7), (64, 3), (32, 5)])
def test_products_under_each_swizzle_from_any_row(row_bytes, skipped_rows):
    np.testing.assert_array_equal(*product(row_bytes=row_bytes, skipped_rows=skipped_rows))


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("kernel", "bug"),
    [
        (reverse, Bug.MISSING_SYNC),
        (product, Bug.EARLY_RELEASE),
        (product, Bug.EARLY_SUMS),
        (box, Bug.EARLY_READ),
        (swap, Bug.EARLY_READ),
    ],
)
def test_races_give_wrong_answers(monkeypatch, kernel, bug):
    monkeypatch.setattr(register_check, "is_wanted", lambda target: False)  # NVRTC notices some of them first
    assert not np.array_equal(*kernel(bug))


@pytest.mark.parametrize(
    ("kernel", "bug", "result", "message"),
    [
        (reverse, Bug.SKIPPED_WAIT, "LAUNCH_FAILED", "block (1, 0, 0), thread 63: the block ended without wait"),
        (reverse, Bug.EARLY_WRITE, "LAUNCH_FAILED", "touched an activation before wait"),
        (reverse, Bug.WRITE_PAST_END, "ILLEGAL_ADDRESS", "outside any allocation"),
        (reverse, Bug.WRITE_BEFORE_START, "ILLEGAL_ADDRESS", "wrote just outside an allocation"),
        (reverse, Bug.SHARED_OVERRUN, "ILLEGAL_ADDRESS", "wrote outside its 256 bytes of shared memory"),
        (reverse, Bug.SHARED_OVERREAD, "ILLEGAL_ADDRESS", "byte 16384, outside its 256 bytes of shared memory"),
        (reverse, Bug.MISALIGNED_VECTOR, "MISALIGNED_ADDRESS", "misaligned load or store"),
        (reverse, Bug.DIVERGENT_BARRIER, "LAUNCH_TIMEOUT", "threads 0 to 31: in sync_threads"),
        (product, Bug.MISSING_ARRIVAL, "LAUNCH_TIMEOUT", "threads 0 to 128: in barrier_wait"),
        (product, Bug.UNINITIALISED_BARRIER, "ILLEGAL_INSTRUCTION", "is not initialised"),
        (product, Bug.TOO_FEW_BYTES, "LAUNCH_FAILED", "128 bytes more landed"),
        (product, Bug.MISALIGNED_LOAD, "MISALIGNED_ADDRESS", "needs a multiple of 128"),
        (swap, Bug.MISSING_PEER, "ILLEGAL_ADDRESS", "in no block of the cluster"),
    ],
)
def test_faults_are_named_and_leave_the_emulator_usable(emulator, refused, kernel, bug, result, message):
    refused(result, message, lambda: kernel(bug))
    emulator.reset()
    np.testing.assert_array_equal(*reverse())


@pytest.mark.hopper
def test_a_spill_fails_the_register_check(monkeypatch):
    monkeypatch.setenv("CONVOLT_TEST_NVRTC", "1")
    build_images([sample("hoard", COUNT=8)], Target.named("sm_90"))
    with pytest.raises(AssertionError, match="spills registers"):
        build_images([sample("hoard", COUNT=64)], Target.named("sm_90"))


def test_a_serialised_wgmma_fails_the_register_check():
    source = sample("product", Bug.EARLY_SUMS, STEPS=5, ROW_BYTES=128, SKIPPED_ROWS=0)
    with pytest.raises(AssertionError, match="serialises wgmma"):
        register_check.check(source, Target.named("sm_90"))


def test_every_function_of_the_ptx_header_has_a_stand_in():
    texts = (text for header in PTX_HEADERS for text in KernelSource(header, "").files.values())
    functions = set(re.findall(r"INLINE [\w*]+ (\w+)\(", "".join(texts)))
    stand_ins = "".join((HERE / "device" / name).read_text() for name in ("ptx.h", "instructions.h"))
    assert len(functions) > 40
    assert not functions - set(re.findall(r" (\w+)\(", stand_ins))
