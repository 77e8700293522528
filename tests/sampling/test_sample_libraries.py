"""tc.sample beside transformers, PyTorch and NVRTC; its page and its benchmark."""

import re

import numpy as np
import pytest
import torch
import transformers
from sampling_support import assert_drawn_from, draw, repeated, scattered
from support.arrays import random
from support.backend import HAS_GPU, bfloat16
from support.planning import blank, compilable_archs, compile_launch, local_memory_bytes, plan_of
from support.processes import ROOT

import tensorcraft as tc
from bench.check import WrongResultError
from bench.groups import sampling

pytestmark = [pytest.mark.long] + ([] if HAS_GPU else [pytest.mark.archs("sm_90")])

DEVICE = "cuda" if HAS_GPU else "cpu"


@pytest.mark.parametrize(
    ("row", "temperature", "top_k", "top_p"),
    [
        (random(600, np.float32), 1.0, 12, 1.0),
        (random(600, np.float32), 0.7, 600, 0.15),
        (random(600, np.float32), 1.3, 20, 0.6),
        (random(600, np.float32), 1.0, 20, 0.0),
        (scattered([3, 2, 2, 2, 1], 600), 1.0, 2, 1.0),
    ],
)
def test_the_filters_are_those_of_transformers(backend, row, temperature, top_k, top_p):
    warpers = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(temperature),
            transformers.TopKLogitsWarper(top_k),
            transformers.TopPLogitsWarper(top_p),
        ]
    )
    want = warpers(None, torch.from_numpy(row).double()[None]).softmax(-1)[0].numpy()
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    assert_drawn_from(draw(backend, repeated(row, 2000), **options, seed=0), want)


def test_pytorchs_generator_makes_a_missing_seed(backend):
    logits = torch.zeros(8, 600, device=DEVICE)
    torch.manual_seed(0)
    first, second = tc.sample(logits), tc.sample(logits)
    torch.manual_seed(0)
    assert first.dtype == torch.int64 and first.device == logits.device
    assert tc.sample(logits).tolist() == first.tolist() != second.tolist()


def test_a_compiled_step_draws_anew_and_takes_new_options(backend):
    def step(logits, temperature, top_k, seed):
        return tc.sample(logits, temperature=temperature, top_k=top_k, top_p=0.9, seed=seed)

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for rows, *options in (8, 0.5, 5, 1), (9, 0.7, 6, 2), (10, 0.9, 7, torch.arange(10).to(DEVICE)):
        logits = torch.randn(rows, 600, device=DEVICE)
        assert compiled(logits, *options).tolist() == step(logits, *options).tolist()
    assert compiled(logits, 9.0, 99, None).tolist() != compiled(logits, 9.0, 99, None).tolist()


@pytest.mark.gpu
def test_pytorchs_graph_draws_anew_with_no_seed(backend):
    logits, graph = torch.zeros(8, 600, device="cuda"), torch.cuda.CUDAGraph()
    tc.sample(logits)
    with torch.cuda.graph(graph):
        tokens = tc.sample(logits)
    graph.replay()
    first = tokens.tolist()
    graph.replay()
    assert tokens.tolist() != first


def test_every_config_that_tuning_tries_gives_the_same_tokens(backend):
    logits = backend.put(random((3, 3000), np.float32))
    result = tc.tune(tc.sample, logits, top_p=0.9, candidates={"warps": [1, 3, 8]}, save=False)
    assert {1, 3, 8} <= {trial.config.warps for trial in result.trials if not trial.problem}


@pytest.mark.parametrize("arch", [compilable_archs()[0], "sm_90", compilable_archs()[-1]])
def test_the_kernels_compile_with_no_spills(arch):
    for launch in plan_of(arch, tc.sample, blank((64, 128_256), bfloat16), top_k=50).launches:
        assert local_memory_bytes(compile_launch(arch, launch)) == 0


def test_the_page_prints_what_it_says(backend, capsys):
    page = (ROOT / "docs" / "sampling.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


@pytest.mark.parametrize("filters", [(5, 0.9), (None, 0.3), (5, None), (None, None)])
def test_the_benchmark_accepts_its_contenders_and_no_wrong_token(backend, filters):
    torch.manual_seed(0)
    logits = torch.randn(20, 600, device=DEVICE)
    for name, call in sampling.contenders(*filters).items():
        sampling.check_kept(name, call(logits), logits, *filters)
    wrong = logits.argmin(1) if any(filters) else torch.full((20,), -1, device=DEVICE)
    with pytest.raises(WrongResultError):
        sampling.check_kept("wrong", wrong, logits, *filters)
