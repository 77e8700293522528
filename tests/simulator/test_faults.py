"""Broken kernels must be reported, or give wrong results, and must leave the process well."""

import platform
import resource
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tensorcraft.runtime._arch import CudaArch
from tensorcraft.runtime._dtypes import FLOAT32
from tensorcraft.runtime._errors import CudaError
from tensorcraft.runtime._plan import Address, TensorMap
from tensorcraft.runtime._simulator import Arrangement

from .harness import ARRANGEMENTS, Call, kernel

GUARD_END, GUARD_START = Arrangement(False, False), Arrangement(False, True)
ROW = TensorMap(Address(0), FLOAT32, (64, 1, 1), (256, 256), (64, 1, 1), 0)

ACCESSES = (
    *("read_input", "write_input", "write_result", "read_scratch", "read_vector", "read_static"),
    *("read_dynamic", "write_dynamic", "copy_from", "copy_to", "load_matrix", "divide"),
    *("write_static", "overflow_stack", "trap"),
)


def access(kind, index, source=None, out=None):
    source = np.arange(64, dtype=np.float32) if source is None else source
    out = np.zeros(64, np.float32) if out is None else out
    spec, parameters = kernel("broken/memory", kinds=ACCESSES), (ACCESSES.index(kind), index)
    return Call(spec, [source], [out], parameters, 32, 4, 400, scratch_bytes=(256,))


def fault_of(call, arrangement=None, arch=CudaArch.SM_90):
    with pytest.raises(CudaError) as caught:
        call.simulate(arrangement, arch)
    assert caught.value.kernel == call.kernel.name
    assert access("read_input", 63).simulate()[0][0] == 63, "the next launch must work"
    return caught.value.name.removeprefix("CUDA_ERROR_"), caught.value.description


def line_of(file, text):
    path = Path(__file__).parent / f"broken/{file}.cu.j2"
    (number,) = (n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)
    return f"{path}:{number}"


@pytest.mark.parametrize(
    ("kind", "index", "arrangement", "name", "text"),
    [
        ("read_input", 64, GUARD_END, "ILLEGAL_ADDRESS", "byte 256 of buffer 0 (input)"),
        ("read_input", -1, GUARD_START, "ILLEGAL_ADDRESS", "byte -4 of buffer 0 (input)"),
        ("read_input", 2**55, GUARD_END, "ILLEGAL_ADDRESS", "illegal memory access"),
        ("write_input", 3, GUARD_END, "ILLEGAL_ADDRESS", "byte 12 of buffer 0 (input)"),
        ("write_result", 64, GUARD_END, "ILLEGAL_ADDRESS", "byte 256 of buffer 1 (result)"),
        ("write_result", -1, GUARD_START, "ILLEGAL_ADDRESS", "byte -4 of buffer 1 (result)"),
        ("read_scratch", 64, GUARD_END, "ILLEGAL_ADDRESS", "byte 256 of buffer 2 (scratch)"),
        ("read_vector", 2, GUARD_END, "MISALIGNED_ADDRESS", "16-byte alignment"),
        ("read_static", 64, GUARD_END, "ILLEGAL_ADDRESS", line_of("memory", "== read_static")),
        ("read_dynamic", 256, GUARD_END, "ILLEGAL_ADDRESS", "outside shared memory"),
        ("read_dynamic", -257, GUARD_START, "ILLEGAL_ADDRESS", "outside shared memory"),
        ("copy_from", 64, GUARD_END, "ILLEGAL_ADDRESS", "of buffer 0 (input)"),
        ("copy_from", 1, GUARD_END, "MISALIGNED_ADDRESS", "the source of cp.async"),
        ("copy_to", 100, GUARD_START, "ILLEGAL_ADDRESS", line_of("memory", "== copy_to")),
        ("copy_to", 2, GUARD_END, "MISALIGNED_ADDRESS", "the target of cp.async"),
        ("load_matrix", 2, GUARD_END, "MISALIGNED_ADDRESS", "a matrix row"),
        ("overflow_stack", 10**6, GUARD_END, "ILLEGAL_ADDRESS", "illegal memory access"),
        ("trap", 0, GUARD_END, "LAUNCH_FAILED", line_of("memory", "__trap")),
    ],
)
def test_bad_access_names_its_thread(kind, index, arrangement, name, text):
    got, description = fault_of(access(kind, index), arrangement)
    assert got == name
    assert text in description
    assert "block (2, 0, 0), thread (5, 0, 0)" in description


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs do not trap")
def test_division_by_zero():
    assert "division by zero" in fault_of(access("divide", 0))[1]


def test_warp_instruction_needs_every_lane():
    assert "ldmatrix needs all 32 lanes" in fault_of(access("load_matrix", 0))[1]


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_overruns_show_at_the_unguarded_end_too(arrangement):
    for index in (-1, 64):
        assert (
            f"byte {4 * index} of buffer 1"
            in fault_of(access("write_result", index), arrangement)[1]
        )
    for index in (-257, 100):
        assert "outside shared memory" in fault_of(access("write_dynamic", index), arrangement)[1]
    beyond = 64 if arrangement.guard_start else -1
    assert np.isnan(access("read_input", beyond).simulate(arrangement)[0][0])


@pytest.mark.parametrize("kind", ["read_scratch", "read_static", "read_dynamic"])
def test_fresh_memory_is_nan(kind):
    for earlier in ("write_static", "write_dynamic"):
        access(earlier, 3).simulate(GUARD_END)
    assert np.isnan(access(kind, 3).simulate(GUARD_END)[0][0])


def test_gaps_of_a_view():
    whole = np.arange(64, dtype=np.float32)
    assert np.isnan(access("read_input", 1, source=whole[::2]).simulate()[0][0])
    assert access("read_input", -2, source=whole[::-2]).simulate()[0][0] == 61
    assert "byte 4 of buffer 1" in fault_of(access("write_result", 1, out=whole[::2]))[1]
    access("write_result", 4, out=whole[::2]).simulate()
    assert whole.tolist() == [1 if i == 4 else i for i in range(64)]


def test_overlapping_buffers_stay_overlapping():
    whole = np.zeros(12, np.float32)
    access("write_input", 5, source=whole[:8], out=whole[4:]).simulate()
    assert whole.nonzero()[0].tolist() == [5]
    assert "byte 8 of buffer 0" in fault_of(access("write_input", 2, whole[:8], whole[4:]))[1]
    assert whole[2] == 0


@pytest.mark.parametrize("arrangement", [GUARD_END, GUARD_START])
def test_misalignment_is_kept(arrangement):
    source = np.arange(64, dtype=np.float32)[1:]
    source.flags.writeable = False
    assert access("read_vector", 3, source).simulate(arrangement)[0][0] == 4
    assert fault_of(access("read_vector", 0, source), arrangement)[0] == "MISALIGNED_ADDRESS"


def test_huge_strides_cost_no_memory():
    step = 2**29 + 4
    view = np.zeros(step + 1, np.float32)[::step]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert access("write_result", step, out=view).simulate()[0].tolist() == [0, 1]
    assert access("read_input", step, source=view).simulate()[0][0] == 1
    assert "outside the writable arrays" in fault_of(access("write_result", step // 2, out=view))[1]
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000  # KiB


RACES = (
    *("barrier_before_read", "barrier_before_reuse", "warp_barrier", "cp_async_wait"),
    *("cp_async_commit", "tma_load_wait", "tma_store_wait", "early_release"),
)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS[::3])
@pytest.mark.parametrize("kind", RACES)
def test_missing_wait_gives_a_wrong_result(kind, arrangement):
    source = np.arange(1, 65, dtype=np.float32)
    for broken in (False, True):
        parameters = (ROW, ROW._replace(address=Address(1)), RACES.index(kind), int(broken))
        spec = kernel("broken/races", kinds=RACES)
        call = Call(spec, [source], [np.zeros_like(source)], parameters, 64, shared_bytes=272)
        assert np.array_equal(call.simulate(arrangement)[0], source[::-1]) != broken


WGMMA_KINDS = ("correct", "shallow_wait", "no_commit", "early_reuse", "unswizzled", "out_of_bounds")


def wgmma(kind, threads=128):
    spec, out = kernel("broken/wgmma", kinds=WGMMA_KINDS), np.zeros(128, np.float32)
    return Call(spec, [], [out], (WGMMA_KINDS.index(kind),), threads, shared_bytes=2048)


@pytest.mark.parametrize("kind", WGMMA_KINDS[:4])
def test_wgmma_happens_at_its_wait(kind):
    assert np.all(wgmma(kind).simulate()[0] == 16) == (kind == "correct")


def test_wgmma_refusals():
    assert fault_of(wgmma("unswizzled"))[0] == "NOT_SUPPORTED"
    assert "outside shared memory" in fault_of(wgmma("out_of_bounds"))[1]
    assert "whole warpgroup" in fault_of(wgmma("correct", threads=96))[1]


def test_older_architectures_lack_instructions():
    assert "has no wgmma" in fault_of(wgmma("correct"), arch=CudaArch.SM_80)[1]
    assert "has no cp.async" in fault_of(access("copy_to", 0), arch=CudaArch.SM_75)[1]


BARRIER_FAULTS = {
    "crossed_barriers": (
        "deadlock",
        f"{line_of('barriers', 'first of')} holds block (1, 0, 0), thread (0, 0, 0) and 31 more",
        f"{line_of('barriers', 'second of')} holds block (0, 0, 0), thread (32, 0, 0) and 31 more",
    ),
    "lane_skips_shuffle": (
        f"a shuffle at {line_of('barriers', 'without lane')} holds",
        "thread (7, 0, 0) and 32 more",
    ),
    "too_many_bytes": (f"mbarrier_wait at {line_of('barriers', 'for ever')}",),
    "too_many_arrivals": ("more arrivals in one phase than its 1",),
    "uninitialized": ("not initialized", line_of("barriers", "shared.forgotten")),
    "peer_has_exited": ("after it has exited",),
    "exit_during_load": ("without waiting for a TMA load",),
    "exit_during_store": ("without waiting for a TMA store",),
    "odd_coordinate": ("coordinate 1 is not a multiple of 16 bytes",),
    "negative_store": ("negative coordinate",),
    "misaligned_box": ("16 bytes past a multiple of 128",),
}
BARRIER_KINDS = (*BARRIER_FAULTS, "early_exits")


def barriers(kind, tensor=ROW):
    spec, parameters = kernel("broken/barriers", kinds=BARRIER_KINDS), (BARRIER_KINDS.index(kind),)
    return Call(spec, [], [np.zeros(64, np.float32)], (tensor, *parameters), 64, 2, 272, 2)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS[::3])
@pytest.mark.parametrize("kind", BARRIER_FAULTS)
def test_bad_synchronization_is_reported(kind, arrangement):
    _, description = fault_of(barriers(kind), arrangement)
    for text in BARRIER_FAULTS[kind]:
        assert text in description


@pytest.mark.parametrize("arrangement", ARRANGEMENTS[::3])
def test_threads_that_exit_hold_nobody_up(arrangement):
    barriers("early_exits").simulate(arrangement)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"blocks": (1, 65536, 1)}, "the grid is"),
        ({"blocks": 0}, "the grid is"),
        ({"threads": (1, 1, 65)}, "the block is"),
        ({"threads": 160}, "160 threads, and the kernel allows 128"),
        ({"shared_bytes": 227 * 1024}, "232704 bytes of shared memory"),
        ({"shared_bytes": 396}, "396 bytes of dynamic shared memory, and 400 are needed"),
        ({"cluster": 3}, "does not divide into clusters of 3"),
        ({"cluster": 32, "blocks": 32}, "1 to 16 blocks"),
        ({"parameters": (0,)}, "takes 5 parameters, and the plan gives 4"),
        ({"parameters": (0, (0, 0))}, "parameter 4 has 8 bytes in the kernel, and 16 in the plan"),
    ],
)
def test_bad_launch_is_refused(changes, text):
    assert text in fault_of(replace(access("read_input", 0), **changes))[1]


def test_cluster_must_suit_kernel_and_gpu():
    assert "__cluster_dims__" in fault_of(replace(barriers("early_exits"), cluster=1))[1]
    assert "no clusters" in fault_of(replace(wgmma("correct"), cluster=2), arch=CudaArch.SM_80)[1]


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"shape": (64, 0, 1)}, "the shape is"),
        ({"stride_bytes": (264, 256)}, "the strides are"),
        ({"stride_bytes": (-256, 256)}, "the strides are"),
        ({"stride_bytes": (256,)}, "2 strides"),
        ({"box": (64, 257, 1)}, "the box is"),
        ({"box": (6, 1, 1)}, "24 bytes, which is not a multiple of 16"),
        ({"swizzle_bytes": 128}, "more than its swizzle"),
        ({"swizzle_bytes": 128, "box": (16, 1, 1)}, "not simulated"),
        ({"shape": (64, 1), "stride_bytes": (256,), "box": (64, 1)}, "a tensor map of rank 2"),
    ],
)
def test_bad_tensor_map_is_refused(changes, text):
    assert text in fault_of(barriers("exit_during_load", ROW._replace(**changes)))[1]


def test_a_misaligned_tensor_map_is_refused():
    call = barriers("exit_during_load")
    call.results = [np.zeros(66, np.float32)[2:]]
    assert "8 bytes past a multiple of 16" in fault_of(call)[1]
