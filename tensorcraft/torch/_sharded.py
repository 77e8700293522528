"""Calls on DTensors: each process computes its share from its own shards."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from ..core._call import call
from ..core._op import SUMMED, AxisRoles, Call
from ._operators import request_of


def call_on_shards(whole: Call) -> Sequence[Any]:
    op, inputs = whole.op, whole.inputs
    mesh = _common_mesh(whole)
    ndims = {name: x.ndim for name, x in inputs.items()}
    roles = (op.axes and op.axes(ndims, op.options._make(whole.options))) or {}
    # For each axis of the mesh: the results' axis that it divides, SUMMED, or None.
    divided = [_divided(inputs, roles, axis) for axis in range(mesh.ndim)]

    local = {}
    for name, x in inputs.items():
        axes = [_axis_along(x, roles.get(name, ()), role) for role in divided]
        placements = [Replicate() if axis is None else Shard(axis) for axis in axes]
        # Each process has only a part of the gradient of an input that they all share.
        gradient = [
            Partial() if axis is None and role is not None else placement
            for axis, role, placement in zip(axes, divided, placements)
        ]
        moved = x.redistribute(mesh, placements)
        if any(placement.is_partial() for placement in x.placements):
            _sum_gradient(moved)
        local[name] = moved.to_local(grad_placements=gradient)
        for place, (axis, role) in enumerate(zip(axes, divided)):
            if role == SUMMED and axis is None:  # an addend must count once, not once a process
                is_left_out = local[name].new_full(
                    (), mesh.get_local_rank(place) > 0, dtype=torch.bool
                )
                local[name] = local[name].masked_fill(is_left_out, 0)

    placements = [
        Replicate() if x is None else Partial() if x == SUMMED else Shard(x) for x in divided
    ]
    results = [
        DTensor.from_local(y, mesh, placements, shape=result.shape, stride=result.strides)
        for y, result in zip(call(*whole._replace(inputs=local)), op.infer(request_of(whole)))
    ]
    if SUMMED in divided:
        for y in results:
            _sum_gradient(y)
    return results


def _sum_gradient(x: Any) -> None:
    """Each part of a sum needs the whole gradient. PyTorch 2.6 hands it a Partial one as it is."""

    def summed(g: Any) -> Any:
        return g.redistribute(
            placements=[Replicate() if p.is_partial() else p for p in g.placements]
        )

    if x.requires_grad:
        x.register_hook(summed)


def _common_mesh(whole: Call) -> Any:
    if any(out is not None for out in whole.outs):
        raise TypeError(f"{whole.op.name} cannot write to arrays beside a DTensor; use to_local()")
    mesh = next(x.device_mesh for x in whole.inputs.values() if isinstance(x, DTensor))
    for name, x in whole.inputs.items():
        if not isinstance(x, DTensor) or x.device_mesh != mesh:
            raise TypeError(
                f"{name} is not a DTensor on the same mesh as the other operands; distribute them "
                "all, or pass to_local() of each"
            )
    return mesh


def _divided(inputs: Mapping[str, Any], roles: Mapping[str, AxisRoles], axis: int) -> int | None:
    """The largest input that is sharded in a useful way stays so, and the others follow it."""
    for name in sorted(roles, key=lambda name: -inputs[name].numel()):
        x, placement = inputs[name], inputs[name].placements[axis]
        if type(placement) is Shard and x.shape[placement.dim] > 1:
            role: int | None = roles[name][placement.dim]
            if role is not None:
                return role
    return None


def _axis_along(x: Any, roles: AxisRoles, role: int | None) -> int | None:
    """The input's axis that has this role, unless it is broadcast."""
    if role is None or role not in roles or x.shape[roles.index(role)] == 1:
        return None
    return roles.index(role)
