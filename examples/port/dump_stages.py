"""Saves a PyTorch model's stages for `lensing compare --against` and `Compare::against`. Copy this file."""

from typing import Any

import torch
from safetensors.torch import save_file


def dump_stages(path: str, model: torch.nn.Module, stages: dict[str, str], *args: Any, **kwargs: Any) -> None:
    """Runs `model(*args, **kwargs)`. `stages` gives, for each stage's name, the module whose output it is."""
    saved = {}

    def hook(stage: str) -> Any:
        def save(module: torch.nn.Module, _inputs: Any, output: Any) -> None:
            x = output if isinstance(output, torch.Tensor) else output[0]
            # lensing has channels last. For another module that gives NCHW, end the stage's name in ":nchw".
            if isinstance(module, torch.nn.Conv2d | torch.nn.ConvTranspose2d) or stage.endswith(":nchw"):
                x = x.movedim(1, -1)
            saved[stage.removesuffix(":nchw")] = x.float().cpu().clone(memory_format=torch.contiguous_format)

        return save

    hooks = [model.get_submodule(module).register_forward_hook(hook(stage)) for stage, module in stages.items()]
    with torch.no_grad():
        model.eval()(*args, **kwargs)
    for handle in hooks:
        handle.remove()
    save_file(saved, path)
