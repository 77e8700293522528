"""Streams that run on a few of the GPU's SMs, which hold only small clusters."""

import contextlib

import numpy as np
import pytest
from support.arrays import assert_close, random

import tensorcraft as tc

pytestmark = pytest.mark.gpu


@contextlib.contextmanager
def green_context(sm_count):
    import cupy
    from cuda.bindings import driver

    from tensorcraft.runtime._driver import check

    cupy.zeros(1)
    sms = check(driver.cuDeviceGetDevResource(0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
    parts = check(driver.cuDevSmResourceSplitByCount(1, sms, 0, sm_count))
    described = check(driver.cuDevResourceGenerateDesc(parts[:1], 1))
    flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    green = check(driver.cuGreenCtxCreate(described, 0, flags))
    blocking = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    stream = check(driver.cuGreenCtxStreamCreate(green, blocking, 0))
    try:
        yield check(driver.cuCtxFromGreenCtx(green)), int(stream)
    finally:
        driver.cuStreamSynchronize(stream)
        cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("is_current", [False, True])
@pytest.mark.parametrize("sm_count", [8, 16])
def test_long_rows_and_products_fall_back_to_smaller_clusters(sm_count, is_current):
    import cupy
    from cuda.bindings import driver

    x, a, b = random((256, 128256), np.float32), *random((2, 128, 8192), np.float16)
    arrays = [cupy.asarray(array) for array in (x, a, b)]
    with tc.trace() as on_whole_gpu:
        tc.softmax(arrays[0])
    cupy.cuda.Device().synchronize()
    with green_context(sm_count) as (context, stream), tc.trace() as launches:
        if is_current:
            driver.cuCtxPushCurrent(context)
        try:
            options = {} if is_current else {"stream": stream}
            results = tc.softmax(arrays[0], **options), tc.linear(*arrays[1:], **options)
            driver.cuStreamSynchronize(0 if is_current else stream)
        finally:
            if is_current:
                driver.cuCtxPopCurrent()

    powers = np.exp(x.astype(np.float64))
    want = powers / powers.sum(-1, keepdims=True)
    assert_close(results[0].get(), want, 1e-5 * want)
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert_close(results[1].get(), a @ b.T, 2.0**-20 * (abs(a) @ abs(b.T)))
    assert launches[0].config.parts <= min(sm_count, on_whole_gpu[0].config.parts)
    with tc.trace() as again:
        tc.softmax(arrays[0])
    assert again[0].config == on_whole_gpu[0].config
