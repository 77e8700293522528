"""tensorcraft.torch.patch, on real transformers and peft models."""

import copy
import datetime
import functools
import io
import os

import pytest
import torch
import torch.distributed as dist
from patch_support import FAMILIES, assert_same_step, batch_of, model_of, pair_of, step
from support.backend import HAS_GPU
from torch import nn
from torch_support import assert_near, device_of

import tensorcraft as tc
from tensorcraft.torch import patch

pytestmark = [pytest.mark.long, *([] if HAS_GPU else [pytest.mark.archs("sm_90")])]


@pytest.fixture
def device(backend):
    return device_of(backend)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_is_that_of_the_unpatched_model(device, family):
    theirs = model_of(family, device)
    ours = copy.deepcopy(theirs)
    before = dict(ours.named_parameters())
    report = patch(ours)
    assert [*report.left] == ["model.embed_tokens"]
    assert all(before[name] is x for name, x in ours.named_parameters())
    assert [*ours.state_dict()] == [*theirs.state_dict()]
    with tc.trace() as launches:
        assert_same_step(ours, theirs, batch_of(device))
    kernels = " ".join(launch.kernel for launch in launches)
    assert all(name in kernels for name in ("attention", "rope", "rms_norm", "loss_gradient"))


def test_padding_positions_and_the_trainers_count(device):
    batch = batch_of(device)
    batch["attention_mask"] = torch.arange(9, device=device) >= torch.tensor([[0], [2]]).to(device)
    batch["position_ids"] = (batch["attention_mask"].cumsum(-1) - 1).clamp(min=0)
    batch["labels"][1, :3] = -100
    assert_same_step(*pair_of("llama", device), batch | {"num_items_in_batch": torch.tensor(40)})
    batch = batch_of(device)
    batch["labels"][:, 2] = 7
    assert_same_step(*pair_of("llama", device), batch | {"ignore_index": 7})


def test_logits_are_left_out_only_where_the_report_says(device):
    (ours, theirs), batch = pair_of("llama", device), batch_of(device)
    want = theirs(**batch)
    assert ours(**batch).logits is None and "no logits" in str(patch(ours))
    kept = copy.deepcopy(ours)
    assert patch(kept, loss=False).left[""] == "LlamaForCausalLM: loss=False"
    for loss, logits, *_ in (
        kept(**batch).to_tuple(),
        ours(**batch, return_dict=False),
        ours.eval()(**batch).to_tuple(),
    ):
        assert_near(loss, want.loss, 1e-5)
        assert_near(logits, want.logits, 1e-5)


def test_hooks_and_a_loss_that_come_later_still_run(device):
    ours, theirs = pair_of("llama", device)
    for model in ours, theirs:
        for layer in model.lm_head, model.model.layers[0].mlp.gate_proj:
            layer.register_forward_hook(lambda _, __, y: 2 * y)
    assert_same_step(ours, theirs, batch_of(device))
    ours, theirs = pair_of("llama", device)
    ours.loss_function = theirs.loss_function = lambda logits, **_: logits.square().mean()
    assert_same_step(ours, theirs, batch_of(device))


def test_a_hook_on_all_modules_still_runs(device):
    def double(module, _, y):
        return 2 * y if isinstance(module, nn.Linear) else y

    with nn.modules.module.register_module_forward_hook(double):
        assert_same_step(*pair_of("llama", device), batch_of(device))


def test_the_loss_function_takes_its_arguments_by_position(device):
    logits, labels = torch.randn(2, 9, 96, device=device), batch_of(device)["input_ids"]
    arguments = logits, labels, 96, 40, int(labels[0, 3]), labels.flip(1)
    assert_near(*(x.loss_function(*arguments) for x in pair_of("llama", device)), 1e-5)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_layer_with_no_mask_is_as_causal_as_it_was(device, attention):
    """As a stage of a pipeline, or layerwise distillation, calls it."""
    ours, theirs = pair_of("llama", device, attn_implementation=attention)
    patch(ours)  # a second time
    x, positions = torch.randn(2, 9, 32, device=device), torch.arange(9, device=device)[None]
    tables = theirs.model.rotary_emb(x, positions)
    assert_near(*(m.model.layers[0](x, position_embeddings=tables) for m in (ours, theirs)), 1e-4)
    assert_same_step(ours, theirs, batch_of(device))
    assert_same_step(ours, theirs, batch_of(device) | {"is_causal": False})


def test_packed_rows(device):
    positions = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 0, 1], [0, 1, 0, 1, 2, 3, 4, 5, 6]])
    batch = batch_of(device) | {"position_ids": positions.to(device), "use_cache": False}
    assert_same_step(*pair_of("llama", device, attn_implementation="sdpa"), batch)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(device, is_reentrant):
    ours, theirs = pair_of("llama", device)
    ours.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    assert_same_step(ours, theirs, batch_of(device))


def test_checkpointing_drops_the_same_weights_again(device):
    (model, _), steps = pair_of("llama", device, attention_dropout=0.3), []
    for seed in 2, 1, 1:
        if len(steps) == 2:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        torch.manual_seed(seed)
        steps.append(step(model, batch_of(device)))
    assert steps[0][0] != steps[1][0]
    torch.testing.assert_close(steps[2], steps[1])


@pytest.mark.parametrize("is_patched_first", [False, True])
def test_lora(device, is_patched_first):
    import peft

    def adapted(model):
        torch.manual_seed(1)
        config = peft.LoraConfig(
            r=8, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM"
        )
        return peft.get_peft_model(model, config)

    ours, theirs = model_of("qwen3", device), adapted(model_of("qwen3", device))
    if is_patched_first:
        patch(ours)
    ours = adapted(ours)
    if not is_patched_first:
        patch(ours)
    assert ours(**batch_of(device)).logits is None
    assert_same_step(ours, theirs, batch_of(device))


def test_autocast_errs_no_more_than_twice_as_much(device):
    (ours, theirs), batch = pair_of("qwen3", device), batch_of(device)
    exact = step(copy.deepcopy(theirs).double(), batch)

    def errors(model):
        with torch.autocast(device, torch.bfloat16):
            loss = model(**batch).loss
        found = torch.autograd.grad(loss, [*model.parameters()])
        return torch.stack([(x - want).norm() / want.norm() for x, want in zip(found, exact[1:])])

    assert errors(ours).mean() <= 2 * errors(theirs).mean()


def test_autocast_to_the_other_16_bit_dtype(device):
    """The residual stream becomes float32, and meets the norms' bfloat16 weights."""
    ours, theirs = (x.bfloat16().eval() for x in pair_of("qwen3", device))
    with torch.autocast(device, torch.float16):
        got, want = (model(**batch_of(device)).logits for model in (ours, theirs))
    assert got.dtype == want.dtype == torch.float16
    assert_near(got, want, 3e-2)


def test_a_float16_layer_does_not_overflow_under_bfloat16_autocast(device):
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.RMSNorm(8)).to(device, torch.float16)
    nn.init.constant_(model[0].weight, 256)
    patch(model)
    with torch.autocast(device, torch.bfloat16):
        y = model(model[0].weight)
    torch.testing.assert_close(y, torch.ones(8, 8, dtype=torch.bfloat16, device=device))


def test_generate(device):
    prompt = batch_of(device)["input_ids"]
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    got, want = (x.eval().generate(prompt, **options) for x in pair_of("llama", device))
    assert torch.equal(got.sequences, want.sequences)
    assert_near(torch.stack(got.logits), torch.stack(want.logits), 1e-4)


def test_compiled(device):
    ours, theirs = pair_of("llama", device, attn_implementation="sdpa")
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    with tc.trace() as launches:
        assert_same_step(compiled, theirs, batch_of(device))
    assert any(launch.kernel == "rope" for launch in launches)


def test_copies_stay_patched_and_saved_models_load_without_us(device, tmp_path):
    ours, theirs = pair_of("llama", device)
    torch.save(ours, file := io.BytesIO())
    for other in copy.deepcopy(ours), torch.load(io.BytesIO(file.getvalue()), weights_only=False):
        assert [*map(type, other.modules())] == [*map(type, ours.modules())]
        assert_same_step(other, theirs, batch_of(device))
    ours.save_pretrained(tmp_path)
    loaded = type(theirs).from_pretrained(tmp_path)
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    assert loaded.config._attn_implementation == "sdpa"


def test_what_is_not_known_exactly_is_left_alone(device):
    ours, theirs = (model_of("llama", device, hidden_act="mish") for _ in range(2))
    for model in ours, theirs:
        norm, tables = model.model.norm, model.model.rotary_emb
        norm.__class__ = type("Doubled", (type(norm),), {"forward": lambda _, x: 2 * x + _.weight})
        tables.__class__ = type("Own", (type(tables),), {})
        model.lm_head.forward = lambda x, head=model.lm_head: x @ head.weight.T + x[..., :1]
    left = patch(ours).left
    names = {"lm_head", "model.norm", "model.layers.0.mlp", "model.layers.0.self_attn"}
    assert left.keys() == names | {"model.embed_tokens"}
    assert_same_step(ours, theirs, batch_of(device))


@pytest.mark.parametrize("owner", ["model.norm", "model.layers.0.mlp", "model.rotary_emb", ""])
def test_a_class_whose_forward_a_user_has_wrapped_is_left_alone(device, monkeypatch, owner):
    ours = model_of("llama", device)
    kind = type(ours.get_submodule(owner))
    inner = kind.forward
    monkeypatch.setattr(kind, "forward", functools.wraps(inner)(lambda *x, **y: inner(*x, **y)))
    assert owner.replace("rotary_emb", "layers.0.self_attn") in patch(ours).left


@pytest.mark.parametrize("change", ["hook", "parameter"])
def test_rotary_tables_that_a_user_has_changed_stay_on_pytorch(device, change):
    ours, theirs = (model_of("llama", device) for _ in range(2))
    for tables in ours.model.rotary_emb, theirs.model.rotary_emb:
        if change == "hook":
            tables.register_forward_hook(lambda _, __, y: (y[0].cumsum(-1) / 8, y[1]))
        else:
            tables.inv_freq = nn.Parameter(tables.inv_freq.clone())
    assert "model.layers.0.self_attn" in patch(ours).left
    assert_near(ours(**batch_of(device)).loss, theirs(**batch_of(device)).loss, 1e-5)


def test_the_report_names_a_subclass_that_has_no_parameters_of_its_own(device):
    model = model_of("llama", device)
    model.__class__ = type("Own", (type(model),), {})
    assert patch(model).left[""] == "Own: not a class that patch knows"


def test_plain_layers_anywhere(device):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3, padding="same"), nn.LayerNorm(7), nn.Linear(7, 7), nn.RMSNorm(7)
    theirs = nn.Sequential(*layers).to(device, torch.float64)
    ours, x = copy.deepcopy(theirs), torch.randn(2, 2, 5, 7).to(device, torch.float64)
    assert len(patch(ours).replaced) == 4
    assert all(type(layer).__module__.startswith("tensorcraft") for layer in ours)
    got, want = (torch.autograd.grad(f(x).sin().sum(), [*f.parameters()]) for f in (ours, theirs))
    torch.testing.assert_close(got, want)
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        patch(ours.state_dict())


def test_the_loss_curve(device):
    """It learns to count in steps, so the loss has far to fall."""
    steps, dtype = (200, torch.bfloat16) if device == "cuda" else (4, torch.float32)
    curves = []
    for model in pair_of("llama", device):
        optimizer, losses = torch.optim.AdamW(model.parameters(), 3e-3), []
        generator = torch.Generator().manual_seed(0)
        for _ in range(steps):
            starts = torch.randint(96, (32 if device == "cuda" else 2, 1), generator=generator)
            ids = ((starts + 5 * torch.arange(9)) % 96).to(device)
            with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
                losses.append(model(input_ids=ids, labels=ids).loss)
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        curves.append(torch.stack(losses).detach())
    tolerance = 0.05 if device == "cuda" else 1e-4
    torch.testing.assert_close(*curves, rtol=tolerance, atol=tolerance / 5)
    assert steps < 200 or curves[0][-1] < curves[0][0] / 10


def train_in_parallel(rank, folder):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    store, timeout = (folder / "store").as_uri(), datetime.timedelta(minutes=3)
    dist.init_process_group("gloo", store, timeout, rank=rank, world_size=2)
    batches = [batch_of("cpu", seed) for seed in range(2)]
    (ours, theirs), mesh = pair_of("qwen3", "cpu"), init_device_mesh("cpu", (2,))
    _, *wanted = step(theirs, {name: torch.cat([x[name] for x in batches]) for name in batches[0]})
    sharded = copy.deepcopy(ours)
    for module in *sharded.model.layers, sharded:
        fully_shard(module, mesh=mesh)
    with tc.simulate("sm_90"):
        _, *copies = step(nn.parallel.DistributedDataParallel(ours), batches[rank])
        _, *shards = step(sharded, batches[rank])
        assert sharded(**batches[rank]).logits is None
    for whole, shard, want in zip(copies, shards, wanted, strict=True):
        assert_near(whole, want, 1e-4)
        assert_near(shard.full_tensor(), want, 1e-4)
    dist.barrier()
    os._exit(0)  # gloo's destructor can deadlock with its own thread


def test_distributed_data_parallel_and_fsdp2(tmp_path, monkeypatch):
    """In two CPU processes, on the simulator."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    torch.multiprocessing.spawn(train_in_parallel, (tmp_path,), 2)
