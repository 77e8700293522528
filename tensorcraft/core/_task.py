"""Small kernels that are each one struct: its fields are the parameters, and it has a run()."""

from collections.abc import Hashable, Mapping

from ..jit._render import KernelSpec


def task_kernel(
    family: str, header: str, types: Mapping[str, str], **constants: Hashable
) -> KernelSpec:
    """kernels/FAMILY/copy_lines.cuh defines FAMILY::CopyLines<Config>, and so on."""
    return KernelSpec.of(
        "task.cu.j2",
        f"{family}_{header}",
        family=family,
        header=header,
        types=tuple(types.items()),
        constants=tuple(constants.items()),
    )
