"""Find the quickest config for one call on this GPU, and save it for version="auto"."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tensorcraft as tc

from ..runtime._dtypes import DType
from ._call import add_call_arguments, literal, operation_named, read_arguments, read_settings
from ._file import add_file_arguments, add_launch_arguments, launch_from, names_a_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    operations = "gemm, matmul, linear, conv2d, attention or one of its forms"
    add_call_arguments(parser, f"{operations}; or a .cu file, with a kernel's name next")
    add_launch_arguments(add_file_arguments(parser))
    parser.add_argument(
        "--candidates",
        nargs="+",
        default=[],
        metavar="FIELD=A,B",
        help="try every combination of these values; version counts as a field",
    )
    parser.add_argument("--seconds", type=float, default=45.0, help="the time budget (default: 45)")
    parser.add_argument("--no-save", action="store_true", help="leave the tuning file as it is")
    parser.add_argument(
        "--heat-map",
        nargs="*",
        metavar="FIELD",
        help="print a heat map over two fields (default: those that took the most values)",
    )
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write the heat map as SVG")


def run(options: argparse.Namespace) -> int:
    is_file = names_a_file(options)
    axes = options.heat_map or []
    if len(axes) > 2:
        raise ValueError(f"--heat-map has {len(axes)} fields; name its rows and its columns")
    candidates = {
        name: [literal(value) for value in values.split(",")]
        for name, values in read_settings(options.candidates).items()
    }
    generator = np.random.default_rng(0)

    def random(shape: tuple[int, ...], dtype: DType) -> Any:
        if dtype.kind == "float":
            return generator.standard_normal(shape, np.float32).astype(dtype.numpy)
        if dtype.size > 1:
            raise ValueError(f"random {dtype} indices would mean nothing; pass a .npy file of them")
        return generator.integers(0, 2 if dtype.kind == "bool" else 256, shape).astype(dtype.numpy)

    function: Callable[..., Any]
    if is_file:
        function, args, keywords = launch_from(options, candidates, random)
    else:
        function = operation_named(options.operation)
        args, keywords = read_arguments(options.arguments, random)
    result = tc.tune(
        function,
        *args,
        candidates=candidates or None,
        seconds=options.seconds,
        save=not options.no_save,
        **keywords,
    )
    print(result)
    if options.heat_map is not None:
        print(f"\n{result.heat_map(*axes)}")
    if options.svg:
        options.svg.write_text(result.heat_map(*axes, svg=True), encoding="utf-8")
    return 0
