"""The growable cache, beside the one of `transformers`."""

import copy
import gc
from typing import Any

import pytest
import torch
import transformers

import stowage
from stowage.cache import GrowableCache

NAME = "distilbert/distilgpt2"
MODEL = transformers.AutoModelForCausalLM.from_pretrained(NAME)
PROMPTS = torch.arange(1000, 1080).view(2, 40)


def generate(cache: object, prompts: torch.Tensor = PROMPTS, **options: object) -> Any:  # noqa: ANN401
    return MODEL.generate(prompts, past_key_values=cache, max_new_tokens=8, **options).tolist()


@pytest.mark.parametrize("beams", [1, 2])
def test_the_tokens_are_the_same(beams: int) -> None:
    assert generate(GrowableCache(6, 64), num_beams=beams) == generate(None, num_beams=beams)


def test_growing_and_cropping_move_nothing_and_a_copy_is_its_own() -> None:
    cache = GrowableCache(6, 1024)
    longer = torch.tensor(generate(cache))
    places, copied = [layer.keys.data_ptr() for layer in cache.layers], copy.deepcopy(cache)
    cache.crop(-3)
    assert generate(cache, longer) == generate(copied, longer) == generate(None, longer)
    assert [layer.keys.data_ptr() for layer in cache.layers] == places
    assert copied.layers[0].keys.data_ptr() not in places


def test_a_tensor_outlives_its_cache_and_then_frees_the_memory() -> None:
    gc.collect()
    cache, states = GrowableCache(1, 1024), torch.ones(1, 8, 256, 128)
    stowage.set_limit("host", 2 << 20)
    try:
        keys, values = cache.update(states, states, 0)
        with pytest.raises(stowage.OutOfMemoryError, match="(?s)can't allocate memory.*cache"):
            cache.update(states, states, 0)
        del cache, values
        gc.collect()
        assert keys.equal(states)
        del keys
        GrowableCache(1, 1024).update(states, states, 0)
    finally:
        stowage.set_limit("host", None)


def test_what_it_cannot_hold_is_refused() -> None:
    with pytest.raises(stowage.StowageError, match="max_tokens=41"):
        generate(GrowableCache(6, 41))
    with pytest.raises(stowage.StowageError, match="no_grad"):
        MODEL(PROMPTS, past_key_values=GrowableCache(6, 64))
