"""tensorcraft.torch.patch, on transformers' mixtures of experts."""

import copy
import io

import pytest
import torch
import transformers
from patch_support import SIZES, assert_same_step, batch_of
from support.backend import HAS_GPU
from support.tracing import traced
from torch_support import assert_near, device_of

import tensorcraft as tc
from tensorcraft.torch import patch

pytestmark = [pytest.mark.long, *([] if HAS_GPU else [pytest.mark.archs("sm_90")])]
FAMILIES = {
    "mixtral": {"num_local_experts": 5},
    "qwen3_moe": {"num_experts": 5, "moe_intermediate_size": 24, "norm_topk_prob": True},
}
EXPERTS = "model.layers.0.mlp.experts"


@pytest.fixture
def device(backend):
    return device_of(backend)


def model_of(family, device, **changes):
    torch.manual_seed(0)
    fields = {**SIZES, **FAMILIES[family], "num_experts_per_tok": 2, **changes}
    config = transformers.AutoConfig.for_model(family, **fields)
    return transformers.AutoModelForCausalLM.from_config(config).to(device).train()


def pair_of(family, device, **changes):
    ours, theirs = (model_of(family, device, **changes) for _ in range(2))
    theirs.set_experts_implementation("eager")
    assert patch(ours).replaced[EXPERTS].endswith("Experts: moe")
    return ours, theirs


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_with_the_routers_loss_is_that_of_the_unpatched_model(device, family):
    ours, theirs = pair_of(family, device, output_router_logits=True)
    assert [*ours.state_dict()] == [*theirs.state_dict()]
    with traced() as launches:
        assert_same_step(ours, theirs, batch_of(device))
    assert any(launch.kernel == "grouped_gate_gradient" for launch in launches)


@pytest.mark.parametrize("family", FAMILIES)
def test_generate(device, family):
    prompt = batch_of(device)["input_ids"]
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    got, want = (x.eval().generate(prompt, **options) for x in pair_of(family, device))
    assert torch.equal(got.sequences, want.sequences)
    assert_near(torch.stack(got.logits), torch.stack(want.logits), 1e-4)


def test_compiled_and_copied(device):
    ours, theirs = pair_of("qwen3_moe", device)
    torch.save(ours, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for model in compiled, copy.deepcopy(ours), loaded:
        with tc.trace() as launches:
            assert_same_step(model, theirs, batch_of(device))
        assert any(launch.kernel == "grouped_sort_pairs" for launch in launches)


def test_another_ranks_experts_under_autocast(device):
    """Expert parallelism gives them the number after the last."""
    ours, theirs = (x.get_submodule(EXPERTS) for x in pair_of("mixtral", device))
    chosen = torch.tensor([[0, 5], [5, 5], [4, 2]], device=device)
    inputs = torch.randn(3, 32, device=device), chosen, torch.rand(3, 2, device=device)
    with torch.autocast(device, torch.bfloat16):
        got = ours(*inputs)
    assert got.dtype == torch.float32
    # In some releases, transformers' own loop fails on that number, and takes the GPU with it.
    hidden, _, weights = inputs
    assert_near(got, theirs(hidden, chosen % 5, weights * (chosen < 5)), 2e-2)


def test_a_hook_on_the_activation_still_runs(device):
    models = pair_of("mixtral", device)
    for model in models:
        model.get_submodule(EXPERTS).act_fn.register_forward_hook(lambda _, __, y: 2 * y)
    assert_same_step(*models, batch_of(device))


def test_a_gate_that_is_replaced_after_the_patch_still_runs(device):
    models = pair_of("mixtral", device)
    for model in models:
        model.set_experts_implementation("batched_mm")
        model.get_submodule(EXPERTS)._apply_gate = lambda both: sum(both.chunk(2, -1))
    assert_same_step(*models, batch_of(device))
    torch.compiler.reset()
    compiled = torch.compile(models[0], backend="aot_eager", fullgraph=True)
    assert_same_step(compiled, models[1], batch_of(device))


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda x: setattr(x, "act_fn", torch.nn.Mish()), "its activation is Mish"),
        (lambda x: setattr(x, "is_transposed", True), "its is_transposed is True"),
        (lambda x: setattr(x, "_apply_gate", torch.relu), "its _apply_gate has been replaced"),
        (lambda x: setattr(x.config, "_experts_implementation", "sonicmoe"), "set to 'sonicmoe'"),
    ],
)
def test_other_experts_are_left_alone(change, why):
    model = model_of("mixtral", "cpu")
    change(model.get_submodule(EXPERTS))
    assert patch(model).left[EXPERTS].endswith(why)
