"""Compares attn_implementation="tensorcraft" with eager attention on every type of model.

    python tests/pytorch/sweep_transformers.py [--simulate sm_90] [--jobs 8] [types...]

The status is 1 if any model is wrong, crashes or runs out of time, or if none ran our kernels.
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import os
import queue
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

os.environ["HF_HUB_OFFLINE"] = "1"  # some default configs name a checkpoint

import torch
import transformers
from model_cases import FAULTS, compare, worst_case
from small_models import model_types

import tensorcraft as tc
from tensorcraft.torch import register_with_transformers


def serve(connection, arch):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # its rounding would magnify small differences
    register_with_transformers()
    connection.send("ready")
    with tc.simulate(arch) if arch else contextlib.nullcontext():
        while True:
            outcomes = compare(connection.recv(), "cpu" if arch else "cuda")
            connection.send((outcomes, bool(arch) or device_works()))


def device_works():
    """False after a model has indexed out of range on the GPU, which ends the process's context."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


class Worker:
    """A process that is replaced when a model hangs or breaks it."""

    def __init__(self, arch):
        self.arch, self.process = arch, None

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, self.arch), daemon=True)
        self.process.start()
        theirs.close()
        self.connection.recv()

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None

    def compare(self, model_type, limit_s):
        if self.process is None:
            self.start()
        self.connection.send(model_type)
        outcomes, is_usable = {"all": ("timed out", f"after {limit_s} s")}, False
        try:
            if self.connection.poll(limit_s):
                outcomes, is_usable = self.connection.recv()
        except (EOFError, ConnectionError):
            outcomes = {"all": ("crashed", "the process died")}
        if not is_usable:
            self.stop()
        return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("types", nargs="*", help="model types; by default all")
    parser.add_argument("--simulate", metavar="ARCH", help="use the simulator, not the GPU")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--limit", type=float, default=60, help="seconds for one model type")
    parser.add_argument("--record", help="write every case here, a line of JSON for each type")
    options = parser.parse_args()
    types = options.types or model_types()
    if unknown := set(types) - set(model_types()):
        parser.error(f"transformers has no model for {', '.join(sorted(unknown))}")
    if not options.simulate and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; pass --simulate sm_90")
    where = f"the simulator ({options.simulate})" if options.simulate else "the GPU"
    print(f"transformers {transformers.__version__}, on {where}", flush=True)

    idle = queue.SimpleQueue()
    for _ in range(options.jobs):
        idle.put(Worker(options.simulate))

    def check(model_type):
        worker = idle.get()
        try:
            return worker.compare(model_type, options.limit)
        finally:
            idle.put(worker)

    found = collections.defaultdict(list)
    with ThreadPoolExecutor(options.jobs) as pool, open(options.record or os.devnull, "w") as f:
        for model_type, outcomes in zip(types, pool.map(check, types)):
            case, outcome, detail = worst_case(outcomes)
            found[outcome].append(model_type)
            print(f"{model_type}: {outcome} ({case}: {detail})", flush=True)
            print(json.dumps({model_type: outcomes}), file=f, flush=True)
    for _ in range(options.jobs):
        idle.get().stop()

    print(f"\ntransformers {transformers.__version__}, on {where}")
    for outcome, names in found.items():
        print(f"{outcome}: {len(names)}", *(() if outcome == "same" else names))
    return int(any(outcome in found for outcome in FAULTS) or "same" not in found)


if __name__ == "__main__":
    sys.exit(main())
