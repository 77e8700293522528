"""transformers' models with the examples' methods: eager, compiled, and captured in a graph."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

Step = Callable[[Any], Any]  # from (batch, length) tokens to the last one's logits


class Eager:
    """The model as it comes, with a cache that grows."""

    def __init__(self, model: Any) -> None:
        self._model, self._name = model, _cache_name(model)

    def prefill(self, prompts: Any) -> Any:
        self._cache = None
        return self._forward(prompts)

    def decode(self, tokens: Any) -> Any:
        return self._forward(tokens[:, None])

    def _forward(self, tokens: Any) -> Any:
        with torch.inference_mode():
            results = self._model(tokens, logits_to_keep=1, **{self._name: self._cache})
        logits, self._cache = results.to_tuple()
        return logits[:, 0]


class Static:
    """With a StaticCache. `speed_up` wraps the decode step or, with no `steps`, the prefill."""

    def __init__(
        self, model: Any, prompts: Any, steps: int, speed_up: Callable[[Step], Step]
    ) -> None:
        from transformers import StaticCache

        model = model if steps else _without_masks(model)
        cache = StaticCache(model.config, max_cache_len=prompts.shape[1] + steps)
        keywords = {_cache_name(model): cache}

        def step(tokens: Any) -> Any:
            return model(tokens, logits_to_keep=1, **keywords).logits[:, 0]

        with torch.no_grad():
            step(prompts)  # allocates the cache, and tells torch.compile that it stays in place
        # They are on the device, so a step never waits for the host.
        self._lengths = [layer.cumulative_length for layer in cache.layers]
        self._prefill: Step = step if steps else speed_up(step)
        self._decode: Step = speed_up(step) if steps else step

    def prefill(self, prompts: Any) -> Any:
        torch._foreach_zero_(self._lengths)  # the cache's reset() would clear every key too
        with torch.no_grad():
            return self._prefill(prompts)

    def decode(self, tokens: Any) -> Any:
        with torch.no_grad():
            return self._decode(tokens[:, None])


def _cache_name(model: Any) -> str:
    """It depends on the release."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def compiled(step: Step) -> Any:
    return torch.compile(step, mode="reduce-overhead", fullgraph=True, dynamic=False)


class Captured:
    """Runs the step once, as a warm-up, and from then on replays a CUDA graph of it."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._graph: Any = None
        self._tokens: Any = None
        self._logits: Any = None

    def __call__(self, tokens: Any) -> Any:
        if self._graph is not None:
            self._tokens.copy_(tokens)
            self._graph.replay()
            return self._logits
        self._tokens = tokens.clone()
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            logits = self._step(self._tokens)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._logits = self._step(self._tokens)
        return logits


def _without_masks(model: Any) -> Any:
    """A copy for prefill alone, whose attention takes `is_causal` and no mask.

    When it is compiled or captured, transformers builds a dense mask, which rules out PyTorch's
    fastest attention kernels. It builds none for a name that has no mask function.
    """
    from transformers import AttentionInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    AttentionInterface.register("unmasked", sdpa_attention_forward)
    model = copy.deepcopy(model)
    model.config._attn_implementation = "unmasked"
    return model


# Each is called with the model, prompts of the size to come, and the number of decode steps.
PEERS: dict[str, Callable[[Any, Any, int], Any]] = {
    "eager": lambda model, prompts, steps: Eager(model),
    "torch.compile": functools.partial(Static, speed_up=compiled),
    "CUDA graph": functools.partial(Static, speed_up=Captured),
}
