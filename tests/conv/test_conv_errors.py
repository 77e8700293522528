"""Misuse raises before any launch, with the offending values."""

import numpy as np
import pytest
from support.planning import blank, planning

import tensorcraft as tc

X, WEIGHT = blank((2, 64, 8, 9), np.float16), blank((6, 64, 3, 3), np.float16)
DEPTHWISE = {"weight": blank((64, 1, 3, 3), np.float16), "groups": 64}
CUT = tc.DirectMmaConvConfig
FLOAT32 = {"x": blank(X.shape, np.float32), "weight": blank(WEIGHT.shape, np.float32)}


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, r"\(8, 9\), but must be", {"x": X[0, 0]}),
        (ValueError, r"\(64, 3, 3\), but must be", {"weight": WEIGHT[0]}),
        (ValueError, "at least 1", {"weight": WEIGHT[:, :, :0]}),
        (ValueError, "at least one pixel", {"x": X[:, :, :0], "padding": 2}),
        (ValueError, "64 channels.*takes 128", {"groups": 2}),
        (ValueError, "6 filters.*groups=4", {"weight": WEIGHT[:, :16], "groups": 4}),
        (ValueError, "spans 11 x 11.*8 x 9 input has 10 x 11", {"dilation": 5, "padding": 1}),
        (ValueError, "stride has the value 0", {"stride": (1, 0)}),
        (ValueError, "padding has the value -1", {"padding": -1}),
        (ValueError, "groups has the value 0", {"groups": 0}),
        (ValueError, r"dilation is \(1, 1, 1\)", {"dilation": [1, 1, 1]}),
        (ValueError, "'full'", {"padding": "full"}),
        (ValueError, r"stride 1, not \(2, 2\)", {"padding": "same", "stride": 2}),
        (ValueError, r"bias has shape \(5,\).*\(6,\)", {"bias": blank(5, "f4")}),
        (ValueError, r"\(2, 6, 6, 7\)", {"out": blank((2, 6, 8, 9), "f2")}),
        (ValueError, "does not broadcast", {"epilogue": tc.Epilogue("acc + b", b=blank(6, "f4"))}),
        (ValueError, "replaces bias", {"bias": blank(6, "f4"), "epilogue": tc.Epilogue("acc")}),
        (ValueError, "'swish'", {"activation": "swish"}),
        (TypeError, "float 1.5", {"stride": 1.5}),
        (TypeError, "float16 and weight is float32", {"weight": FLOAT32["weight"]}),
        (TypeError, "int8", {"x": blank(X.shape, "i1"), "weight": blank(WEIGHT.shape, "i1")}),
        (TypeError, "tf32", {"precision": "tf32"}),
        (TypeError, "tc.Epilogue", {"epilogue": "acc"}),
        (TypeError, "config is a tuple", {"config": (64, 64)}),
        (tc.ConfigError, "'winograd'", {"version": "winograd"}),
        (tc.ConfigError, "registers", {"version": "direct"}),
        (tc.ConfigError, "one channel in a group, not 64", {"version": "stencil"}),
        (
            tc.ConfigError,
            "shared memory",
            {"version": "stencil", **DEPTHWISE, "dilation": 200, "padding": 200},
        ),
        (tc.ConfigError, "not float32", {"version": "direct_mma", **FLOAT32}),
        (tc.ConfigError, "warp_filters is 12", {"config": CUT(warp_filters=12)}),
        (tc.ConfigError, "block_filters is 24", {"config": CUT(warp_filters=8, block_filters=24)}),
        (
            tc.ConfigError,
            "whole groups",
            {"config": CUT(warp_filters=24), "weight": blank((32, 32, 3, 3), "f2"), "groups": 2},
        ),
        (tc.ConfigError, "registers", {"config": CUT(warp_filters=32)}),
        (tc.ConfigError, "warps is 3", {"config": CUT(warps=3)}),
        (tc.ConfigError, "shared memory", {"config": CUT(block_rows=99, block_columns=99)}),
        (tc.ConfigError, "tf32", {"version": "wgmma", **FLOAT32}),
        (tc.ConfigError, "next group", {"version": "wgmma", **DEPTHWISE}),
        (tc.ConfigError, "filters is 3", {"config": tc.DirectConvConfig(filters=3), **DEPTHWISE}),
        (tc.ConfigError, "apply to mma", {"version": "mma", "config": tc.DirectConvConfig()}),
        (tc.ConfigError, "apply to naive", {"version": "naive", "config": tc.GemmConfig()}),
        (tc.ConfigError, "warp_m", {"version": "wgmma", "config": tc.GemmConfig(warp_m=32)}),
        (tc.ConfigError, "by 3", {"version": "tiled", "config": tc.GemmConfig(block_k=12)}),
        (tc.ConfigError, "no version", {"config": tc.GemmConfig(warp_m=32, thread_m=4)}),
    ],
)
def test_misuse(error, message, arguments):
    with planning("sm_90") as plans, pytest.raises(error, match=message):
        tc.conv2d(**{"x": X, "weight": WEIGHT, **arguments})
    assert plans == []


@pytest.mark.parametrize(
    ("arch", "version"), [("sm_80", "wgmma"), ("sm_75", "mma"), ("sm_75", "direct_mma")]
)
def test_a_version_that_the_gpu_lacks(arch, version):
    with planning(arch), pytest.raises(tc.ConfigError, match=arch):
        tc.conv2d(X, WEIGHT, version=version)


@pytest.mark.parametrize("fields", [{"rows": 0}, {"columns": 2.0}, {"transpose_weight": 1}])
def test_bad_fields(fields):
    with pytest.raises(tc.ConfigError, match=next(iter(fields))):
        tc.DirectConvConfig(**fields)
