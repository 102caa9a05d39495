"""Shows libraries that PyTorch's memory is mapped, in the place where they look."""

import os

_ON = "expandable_segments:True"


def show_in_environment() -> None:
    """vLLM, SGLang and Megatron read the variable, and not the setting that PyTorch has taken."""
    import torch

    settings = torch._C._accelerator_getAllocatorSettings()
    if _ON in settings:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = settings
