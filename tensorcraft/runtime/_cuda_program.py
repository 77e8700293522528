"""Launches a plan's loaded kernels on a GPU. Importing this needs cuda-bindings."""

import ctypes
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from ._driver import check, is_capturing, launcher
from ._dtypes import TF32
from ._plan import Address, Launch, Number, Scalar, TensorMap, pack_word, words_of

_MAP_BYTES = 128  # also the alignment of a tensor map
_WORD_BYTES = 8


class CudaProgram:
    def __init__(self, executor: Any, launches: Sequence[Launch], functions: Sequence[Any]) -> None:
        self._debug = executor.debug
        self._overlap = executor.device.features.has_dependent_launch
        self._launches = list(zip(launches, functions))
        # A call takes a set of launch arguments for itself, so threads never share one.
        self._idle: list[list[_Arguments]] = []

    def run(self, pointers: Sequence[int], numbers: tuple[Number, ...], stream: int) -> None:
        try:
            launches = self._idle.pop()
        except IndexError:
            launches = [_Arguments(*pair, pointers, self._overlap) for pair in self._launches]
        for launch in launches:  # all first, so that a bad number stops the call before any launch
            if numbers or pointers != launch.pointers or stream != launch.stream:
                launch.update(pointers, numbers, stream)
        for launch in launches:
            if status := launch.start():
                check((driver.CUresult(status),), launch.name)
            if self._debug and not is_capturing(stream):
                check(driver.cuStreamSynchronize(stream), launch.name)
        self._idle.append(launches)


class _Arguments:
    """A launch's parameters in host memory. Between calls only what has changed is rewritten."""

    def __init__(
        self, launch: Launch, function: Any, pointers: Sequence[int], overlap: bool
    ) -> None:
        self.name = launch.kernel.name
        self.config = launch_config(launch, overlap)
        self.stream = 0
        self.pointers = pointers
        self._addresses: list[tuple[int, int, int]] = []  # word, buffer, offset
        self._maps: list[tuple[Any, int, int]] = []  # map, buffer, offset
        self._scalars: list[tuple[int, Scalar]] = []  # host address, scalar
        self._written: dict[int, Number] = {}  # by host address

        sizes = [
            _MAP_BYTES if isinstance(p, TensorMap) else _round_up(_WORD_BYTES * len(words_of(p)))
            for p in launch.parameters
        ]
        self._memory = (ctypes.c_uint64 * ((sum(sizes) + _MAP_BYTES) // _WORD_BYTES))()
        base = ctypes.addressof(self._memory)
        starts = [_round_up(base) + sum(sizes[:i]) for i in range(len(sizes))]
        self._starts = (ctypes.c_void_p * len(starts))(*starts)
        self.start = launcher(self.config, function, ctypes.addressof(self._starts))

        for parameter, start in zip(launch.parameters, starts):
            if isinstance(parameter, TensorMap):
                encoded = _encode(parameter, pointers, self.name)
                ctypes.memmove(start, encoded.getPtr(), _MAP_BYTES)
                source = parameter.address
                self._maps.append((driver.CUtensorMap(_ptr=start), source.buffer, source.offset))
                continue
            for i, word in enumerate(words_of(parameter)):
                place = start + i * _WORD_BYTES
                if isinstance(word, Scalar):
                    self._scalars.append((place, word))
                    continue
                ctypes.memmove(place, pack_word(word, pointers, ()), _WORD_BYTES)
                if isinstance(word, Address):
                    self._addresses.append(
                        ((place - base) // _WORD_BYTES, word.buffer, word.offset)
                    )

    def update(self, pointers: Sequence[int], numbers: tuple[Number, ...], stream: int) -> None:
        old = self.pointers
        if pointers != old:
            memory = self._memory
            for word, buffer, offset in self._addresses:
                memory[word] = pointers[buffer] + offset
            for encoded, buffer, offset in self._maps:
                if pointers[buffer] != old[buffer]:
                    address = pointers[buffer] + offset
                    check(driver.cuTensorMapReplaceAddress(encoded, address), self.name)
            self.pointers = pointers
        for place, scalar in self._scalars:
            number = numbers[scalar.index]
            if number is not self._written.get(place):  # by identity, as 0.0 == -0.0
                ctypes.memmove(place, pack_word(scalar, pointers, numbers), _WORD_BYTES)
                self._written[place] = number
        if stream != self.stream:
            self.config.hStream = self.stream = stream


def _round_up(size: int) -> int:
    return -(-size // _MAP_BYTES) * _MAP_BYTES


def launch_config(launch: Launch, overlap: bool) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes = launch.shared_bytes
    attributes = []
    if launch.cluster > 1:
        cluster = driver.CUlaunchAttribute()
        cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = cluster.value.clusterDim
        size.x, size.y, size.z = launch.cluster, 1, 1
        attributes.append(cluster)
    if overlap and launch.starts_early:
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        attributes.append(early)
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config


def _encode(spec: TensorMap, pointers: Sequence[int], kernel: str) -> Any:
    # A copy needs only the element's size, except that TF32 is rounded on the way.
    kind = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}[spec.dtype.size]
    kind = "TFLOAT32" if spec.dtype == TF32 else kind
    swizzle = f"{spec.swizzle_bytes}B" if spec.swizzle_bytes else "NONE"
    walk = spec.walk
    if walk is None:
        encode, steps = driver.cuTensorMapEncodeTiled, (1,) * len(spec.shape)
        box: list[Any] = [[driver.cuuint32_t(length) for length in spec.box]]
    else:
        encode, steps = driver.cuTensorMapEncodeIm2col, (1, *walk.steps, 1)
        box = [list(walk.lower), list(walk.upper), *spec.box]
    result = encode(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        len(spec.shape),
        pointers[spec.address.buffer] + spec.address.offset,
        [driver.cuuint64_t(length) for length in spec.shape],
        [driver.cuuint64_t(stride) for stride in spec.stride_bytes],
        *box,
        [driver.cuuint32_t(step) for step in steps],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return check(result, kernel)
