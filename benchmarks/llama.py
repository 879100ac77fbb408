"""The model that the GPU cases call 8B: Llama-3-8B's 291 shapes in bfloat16, 16.06 GB."""

import torch

from harness import Skipped

DEVICE = "cuda:0"
LAYERS, HIDDEN, KEY_VALUE, INTERMEDIATE, VOCABULARY = 32, 4096, 1024, 14336, 128256


def shapes() -> dict[str, tuple[int, ...]]:
    layer = {
        "input_layernorm": (HIDDEN,),
        "self_attn.q_proj": (HIDDEN, HIDDEN),
        "self_attn.k_proj": (KEY_VALUE, HIDDEN),
        "self_attn.v_proj": (KEY_VALUE, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HIDDEN),
        "post_attention_layernorm": (HIDDEN,),
        "mlp.gate_proj": (INTERMEDIATE, HIDDEN),
        "mlp.up_proj": (INTERMEDIATE, HIDDEN),
        "mlp.down_proj": (HIDDEN, INTERMEDIATE),
    }
    return {
        "model.embed_tokens.weight": (VOCABULARY, HIDDEN),
        **{
            f"model.layers.{index}.{name}.weight": shape
            for index in range(LAYERS)
            for name, shape in layer.items()
        },
        "model.norm.weight": (HIDDEN,),
        "lm_head.weight": (VOCABULARY, HIDDEN),
    }


def require_gpu(gigabytes: int) -> None:
    if not torch.cuda.is_available():
        raise Skipped("PyTorch sees no CUDA device")
    free = torch.cuda.mem_get_info(DEVICE)[0] / 1e9
    if free < gigabytes:
        raise Skipped(f"it needs {gigabytes} GB of GPU memory, and {free:.0f} GB are free")


def random_weights() -> dict[str, torch.Tensor]:
    weights = {
        name: torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)
        for name, shape in shapes().items()
    }
    torch.cuda.synchronize()
    return weights
