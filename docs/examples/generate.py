"""Text from a Llama, Qwen2 or Qwen3 checkpoint in safetensors, with no PyTorch.

python generate.py FOLDER "The capital of France is" "Once upon a time" --weights int4
"""

import argparse
import functools
import importlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401 (it teaches NumPy the name "bfloat16")
import numpy as np
from safetensors import safe_open

import tensorcraft as tc

Array = Any  # CuPy's on a GPU, NumPy's on the simulator
Config = Mapping[str, Any]
Tensors = Mapping[str, Callable[[], Array]]  # each is read when it is needed

PAGE_SIZE = 16
MODEL_TYPES = {f"{name}ForCausalLM": name.lower() for name in ("Llama", "Qwen2", "Qwen3")}
# Settings of a checkpoint that would change the arithmetic below.
ASSUMED = {
    "hidden_act": "silu",
    "is_causal": True,
    "use_sliding_window": False,
    "partial_rotary_factor": 1,
    "quantization_config": None,
}


class Linear(NamedTuple):
    weight: Any  # an array or a tc.QuantizedWeight
    bias: Array | None

    def __call__(self, x: Array, out: Array | None = None) -> Array:
        return tc.linear(x, self.weight, self.bias, out=out)

    def add_to(self, residual: Array, x: Array) -> None:
        tc.linear(x, self.weight, self.bias, c=residual, beta=1.0, out=residual)


class Layer(NamedTuple):
    attention_norm: Array
    qkv: Linear
    head_norms: list[Array]  # Qwen3's, of the queries and the keys
    output: Linear
    mlp_norm: Array
    gate_up: Linear
    down: Linear


class Model:
    """The weights. `kind` is one of tc.quantize_weight's, or None to keep them in `dtype`."""

    def __init__(
        self, config: Config, tensors: Tensors, dtype: str = "bfloat16", kind: str | None = None
    ) -> None:
        check_config(config)
        self.xp = importlib.import_module("numpy" if tc.device_info().simulated else "cupy")
        self.config, self.dtype, self.eps = config, np.dtype(dtype), config["rms_norm_eps"]
        self.heads = config["num_attention_heads"]
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        self.head_size = config.get("head_dim") or config["hidden_size"] // self.heads
        self.frequencies = rope_frequencies(config, self.head_size)

        # Older checkpoints store the frequencies too.
        self._unread = {name: read for name, read in tensors.items() if "inv_freq" not in name}
        # Tied embeddings are stored once, under either name.
        stored = [x for x in ("model.embed_tokens.weight", "lm_head.weight") if x in tensors]
        is_tied = config.get("tie_word_embeddings") and len(stored) == 1
        self.embeddings = self._read(stored[0] if is_tied else "model.embed_tokens.weight")
        count = config["num_hidden_layers"]
        self.layers = [self._layer(f"model.layers.{i}", kind) for i in range(count)]
        self.norm = self._read("model.norm.weight")
        head = self.embeddings if is_tied else self._read("lm_head.weight")
        # The head's errors go straight into the logits, so it gets 8 bits.
        self.head = Linear(tc.quantize_weight(head, "int8") if kind else head, None)
        if self._unread:
            raise ValueError(f"this example has no use for the tensor {min(self._unread)}")

    @classmethod
    def load(cls, folder: Path, dtype: str = "bfloat16", kind: str | None = None) -> "Model":
        index, names = folder / "model.safetensors.index.json", {"model.safetensors"}
        if index.exists() and not (folder / "model.safetensors").exists():
            names = set(json.loads(index.read_text())["weight_map"].values())
        tensors: dict[str, Callable[[], Array]] = {}
        for name in names:
            file: Any = safe_open(folder / name, "numpy")
            keys = file.keys()
            tensors |= {key: functools.partial(file.get_tensor, key) for key in keys}
        return cls(json.loads((folder / "config.json").read_text()), tensors, dtype, kind)

    def _read(self, *names: str) -> Array:
        """Those tensors on the device, one below the other."""
        for name in names:
            if name not in self._unread:
                raise ValueError(f"the checkpoint lacks the tensor {name}")
        parts = (self._unread.pop(name)().astype(self.dtype, copy=False) for name in names)
        return self.xp.concatenate([self.xp.asarray(bits(x)) for x in parts]).view(self.dtype)

    def _layer(self, prefix: str, kind: str | None) -> Layer:
        def linear(*names: str) -> Linear:
            """Projections of one input become one product."""
            weight = self._read(*(f"{prefix}.{name}_proj.weight" for name in names))
            biases = [f"{prefix}.{name}_proj.bias" for name in names]
            bias = self._read(*biases) if biases[0] in self._unread else None
            return Linear(tc.quantize_weight(weight, kind) if kind else weight, bias)

        normed = "qk" if self.config["architectures"] == ["Qwen3ForCausalLM"] else ""
        return Layer(
            attention_norm=self._read(f"{prefix}.input_layernorm.weight"),
            qkv=linear("self_attn.q", "self_attn.k", "self_attn.v"),
            head_norms=[self._read(f"{prefix}.self_attn.{x}_norm.weight") for x in normed],
            output=linear("self_attn.o"),
            mlp_norm=self._read(f"{prefix}.post_attention_layernorm.weight"),
            gate_up=linear("mlp.gate", "mlp.up"),
            down=linear("mlp.down"),
        )


def check_config(config: Config) -> None:
    name = " and ".join(config.get("architectures") or ["not named"])
    if name not in MODEL_TYPES:
        raise ValueError(f"the architecture is {name}; this example has {', '.join(MODEL_TYPES)}")
    settings = {**config, **rope_settings(config)}
    for key, value in {"model_type": MODEL_TYPES[name], **ASSUMED}.items():
        if settings.get(key, value) != value:
            raise ValueError(f"this example needs {key}={value!r}, not {settings[key]!r}")


def rope_settings(config: Config) -> Config:
    """transformers 5 keeps them together, and earlier releases kept the base apart."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = given.get("type", "default")
    return {"rope_theta": config.get("rope_theta", 10000), "rope_type": kind, **given}


def rope_frequencies(config: Config, head_size: int) -> Array:
    """For each pair of channels, in radians a token."""
    rope = rope_settings(config)
    frequencies = rope["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
    if rope["rope_type"] == "default":
        return frequencies
    if rope["rope_type"] != "llama3":
        raise ValueError(f"rope_type is {rope['rope_type']!r}; this example has default and llama3")
    # Pairs that made few turns over the original context are slowed, and those with many are not.
    context = {**rope, **config}["original_max_position_embeddings"]
    turns = frequencies * context / (2 * np.pi)
    limits = rope["low_freq_factor"], rope["high_freq_factor"]
    return frequencies * np.interp(turns, limits, (1 / rope["factor"], 1))


def bits(x: Array) -> Array:
    """As integers, so that CuPy needs no kernel of its own for bfloat16."""
    return x.view(f"u{x.itemsize}")


class Batch:
    """Sequences that grow together, each up to its capacity. `sampling` is for tc.sample.

    `prefill` and `decode` overwrite `logits`, and `tokens` with a draw from them. Neither waits for
    those results.
    """

    def __init__(
        self, model: Model, capacities: Sequence[int], seed: int = 0, **sampling: Any
    ) -> None:
        limit = model.config["max_position_embeddings"]
        if max(capacities) > limit:
            raise ValueError(f"the model has {limit} positions, too few for {max(capacities)}")
        self.model, self.capacities, self.sampling = model, capacities, sampling
        xp, size = model.xp, len(capacities)

        # Each sequence gets only the pages that it can fill. A server would hand them out later.
        counts = -(-np.array(capacities) // PAGE_SIZE)
        is_used = np.arange(counts.max()) < counts[:, None]
        table = np.full(is_used.shape, -1, np.int32)
        table[is_used] = np.arange(counts.sum())
        self.page_table = xp.asarray(table)
        pages = (int(counts.sum()), PAGE_SIZE, model.kv_heads, model.head_size)
        self.caches = xp.zeros((len(model.layers), 2, *pages), model.dtype)
        angles = np.outer(np.arange(max(capacities)), model.frequencies)
        self.rotations = [xp.asarray(f(angles), np.float32) for f in (np.cos, np.sin)]

        # A graph holds addresses, so what changes between steps is updated in place. That includes
        # the seed: a number, or None, would be frozen in the graph.
        self.seed = xp.full(1, seed, np.int64)
        self.lengths = xp.zeros(size, np.int32)
        self.tokens = xp.zeros(size, np.int64)
        self.logits = xp.empty((size, len(model.embeddings)), np.float32)
        self.one_each = xp.arange(size + 1, dtype=np.int32)
        self.steps_left = 0  # kept on the host, since reading `lengths` would wait for the GPU
        self.graph: Any = None

    def prefill(self, prompts: Sequence[Sequence[int]]) -> Array:
        """Starts anew. The prompts are packed end to end, with no padding."""
        xp, lengths, words = self.model.xp, [len(x) for x in prompts], len(self.model.embeddings)
        for i, (length, capacity) in enumerate(zip(lengths, self.capacities, strict=True)):
            if not 0 < length <= capacity:
                problem = f"{length} tokens, and room for {capacity}" if length else "no tokens"
                raise ValueError(f"prompt {i} has {problem}")
        tokens = np.concatenate(prompts)
        if (unknown := tokens[(tokens < 0) | (tokens >= words)]).size:
            raise ValueError(f"a prompt has token {unknown[0]}, and the model 0 to {words - 1}")
        self.steps_left = min(np.subtract(self.capacities, lengths))
        self.lengths[:] = xp.asarray(lengths, np.int32)
        starts = xp.asarray(np.cumsum([0, *lengths]), np.int32)
        positions = xp.asarray(np.concatenate([np.arange(n) for n in lengths]), np.int32)
        x = self._forward(xp.asarray(tokens), positions, starts, max(lengths))
        self._draw(bits(x)[starts[1:] - 1].view(x.dtype))
        return self.logits

    def decode(self) -> Array:
        """Adds `tokens` to the sequences."""
        if self.steps_left == 0:
            raise ValueError("there is no room for a token; call prefill, with room to spare")
        self.steps_left -= 1
        if self.graph is not None:
            self.graph.launch()
        else:
            self._step()  # a call must run once before its capture
            if self.model.xp is not np:
                self._capture()
        return self.logits

    def _capture(self) -> None:
        # CuPy's pool knows nothing of graphs: it would give the step's temporaries to other
        # arrays, which each replay would then overwrite. So the graph gets its own pool.
        cuda = self.model.xp.cuda
        self.pool, self.stream = cuda.MemoryPool(), cuda.Stream(non_blocking=True)
        with self.stream, cuda.using_allocator(self.pool.malloc):
            self.stream.begin_capture()
            self._step()
            self.graph = self.stream.end_capture()

    def _step(self) -> None:
        self.lengths += 1
        self._draw(self._forward(self.tokens, self.lengths - 1, self.one_each, 1))

    def _forward(self, tokens: Array, positions: Array, starts: Array, longest: int) -> Array:
        """The last layer's result for new tokens, of which sequence i's begin at `starts[i]`."""
        model, pages = self.model, (self.page_table, self.lengths)
        keys, values = model.heads, model.heads + model.kv_heads  # where their heads begin
        x = bits(model.embeddings)[tokens].view(model.dtype)
        for layer, (k_cache, v_cache) in zip(model.layers, self.caches):
            qkv = layer.qkv(tc.rms_norm(x, layer.attention_norm, eps=model.eps))
            # Views of shape (tokens, heads, head size), which the kernels use in place.
            qkv = qkv.reshape(len(x), -1, model.head_size)
            q, k, v = qkv[:, :keys], qkv[:, keys:values], qkv[:, values:]
            for heads, weight in zip((q, k), layer.head_norms):
                tc.rms_norm(heads, weight, eps=model.eps, out=heads)
            qk = qkv[None, :, :values].swapaxes(1, 2)
            tc.rope(qk, *self.rotations, positions=positions, out=qk)
            tc.kv_append(k_cache, v_cache, k, v, *pages, cu_seqlens=starts)
            attended = tc.attention_paged(
                q, k_cache, v_cache, *pages, cu_seqlens_q=starts, max_seqlen_q=longest, causal=True
            )
            layer.output.add_to(x, attended.reshape(len(x), -1))

            both = layer.gate_up(tc.rms_norm(x, layer.mlp_norm, eps=model.eps))
            layer.down.add_to(x, tc.swiglu(*model.xp.split(both, 2, axis=1)))
        return x

    def _draw(self, x: Array) -> None:
        self.model.head(tc.rms_norm(x, self.model.norm, eps=self.model.eps), out=self.logits)
        tc.sample(self.logits, seed=self.seed, out=self.tokens, **self.sampling)
        self.seed += 1


def generate(
    model: Model,
    prompts: Sequence[Sequence[int]],
    count: int,
    stop: Collection[int] = (),
    **sampling: Any,
) -> list[list[int]]:
    """Up to `count` more tokens for each prompt. Each list ends before any token in `stop`."""
    if count < 1:
        raise ValueError(f"the number of tokens to add is {count}; ask for 1 or more")
    batch = Batch(model, [len(prompt) + count - 1 for prompt in prompts], **sampling)
    batch.prefill(prompts)
    added: list[list[int]] = [[] for _ in prompts]
    running = list(range(len(prompts)))
    while True:
        tokens = batch.tokens.tolist()
        # One that has stopped keeps its place in the graph, and its tokens are ignored.
        running = [i for i in running if tokens[i] not in stop]
        for i in running:
            if tokens[i] < 0:
                raise FloatingPointError(f"prompt {i} has NaN logits; float16 may have overflowed")
            added[i].append(tokens[i])
        if not running or not batch.steps_left:
            return added
        batch.decode()


def stop_tokens(folder: Path) -> list[int]:
    path = folder / "generation_config.json"
    settings = json.loads((path if path.exists() else folder / "config.json").read_text())
    tokens = settings.get("eos_token_id")
    return [tokens] if isinstance(tokens, int) else tokens or []


def main(arguments: list[str] | None = None) -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Continues texts with a Llama or Qwen model.")
    parser.add_argument("folder", type=Path, help="config.json, *.safetensors, tokenizer.json")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--tokens", type=int, default=50, help="the most to add")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--weights", choices=["int4", "mxfp4", "int8", "fp8"], help="quantize them")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    tokenizer = Tokenizer.from_buffer((options.folder / "tokenizer.json").read_bytes())
    tokenizer.no_truncation()  # a fine-tuned model's file may have both, from its training
    tokenizer.no_padding()
    model = Model.load(options.folder, options.dtype, options.weights)
    prompts = [tokenizer.encode(text).ids for text in options.prompts]
    sampling = {name: vars(options)[name] for name in ("temperature", "top_k", "top_p", "seed")}
    added = generate(model, prompts, options.tokens, stop_tokens(options.folder), **sampling)
    for prompt, tokens in zip(prompts, added):
        print(tokenizer.decode(prompt + tokens))


if __name__ == "__main__":
    main()
