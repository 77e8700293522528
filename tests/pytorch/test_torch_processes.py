"""DistributedDataParallel, in spawned workers that compile into one empty cache."""

import contextlib
import copy
import os

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch_support import assert_near, device_of, leaves

import tensorcraft as tc
from tensorcraft.torch import LayerNorm, Linear

pytestmark = pytest.mark.archs("sm_90")
WORKERS = 2


def work(rank, model, batches, device, folder):
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=WORKERS)
    model = copy.deepcopy(model).to(device)  # the argument's memory is shared between the workers
    with tc.simulate("sm_90") if device == "cpu" else contextlib.nullcontext():
        parallel = nn.parallel.DistributedDataParallel(model)
        parallel(batches[rank].to(device)).pow(3).mean().backward()
    torch.save([p.grad.cpu() for p in model.parameters()], folder / f"{rank}.pt")
    dist.barrier()
    os._exit(0)  # gloo's destructor can deadlock with its own thread


def test_each_worker_gets_the_whole_batchs_gradient(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.manual_seed(0)
    theirs = nn.Sequential(nn.Linear(7, 7), nn.LayerNorm(7))
    ours = nn.Sequential(Linear(7, 7), LayerNorm(7))
    ours.load_state_dict(theirs.state_dict())
    batches = leaves(backend, (WORKERS, 9, 7))[0].detach().cpu()

    torch.multiprocessing.spawn(work, (ours, batches, device_of(backend), tmp_path), WORKERS)

    assert any((tmp_path / "cache").iterdir())
    theirs.double()(batches.double()).pow(3).mean().backward()
    for rank in range(WORKERS):
        for got, want in zip(torch.load(tmp_path / f"{rank}.pt"), theirs.parameters(), strict=True):
            assert_near(got, want.grad, 2e-5)
