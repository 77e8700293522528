"""Find the quickest config for one call on this GPU, and save it for version="auto"."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorcraft as tc

from ._call import (
    add_call_arguments,
    literal,
    operation_named,
    random_arrays,
    read_arguments,
    read_settings,
)
from ._file import add_file_arguments, add_launch_arguments, launch_from, names_a_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    operations = "an operation with tiles to choose, such as gemm, conv2d, attention or moe"
    add_call_arguments(parser, f"{operations}; or a .cu file, with a kernel's name next")
    group = add_file_arguments(parser)
    add_launch_arguments(group)
    for flag, verb in {"--out": "fills", "--inout": "updates"}.items():
        meaning = f"the arrays that the kernel {verb}, which are checked"
        group.add_argument(flag, nargs="+", default=[], metavar="PARAMETER", help=meaning)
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
    random = random_arrays()
    function: Callable[..., Any]
    if is_file:
        if not (candidates and options.grid and options.block and (options.out or options.inout)):
            raise ValueError("a .cu file needs --candidates, --grid, --block, and --out or --inout")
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
