"""Two processes generate text from one copy of a model's weights. One is killed and restarted.

Every output is compared with that of plain transformers.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import tensorbus as tb
import tensorbus.torch
from stage import Remote, private_bytes, run_command, temporary_bus

PROMPTS = ("The best way to share memory between processes is", "Once upon a time")
NEW_TOKENS = 16
Tokens = list[int]


def build_on_meta(folder: Path, device: str) -> Any:
    """The model's structure, with no memory for its weights."""
    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    # A checkpoint lacks the rotary frequencies, so the module that computes them is built for real.
    if rotary := getattr(model.base_model, "rotary_emb", None):
        model.base_model.rotary_emb = type(rotary)(config).to(device)
    return model.eval()


def attach(model: Any, snapshot: tb.Snapshot) -> Any:
    # GPT-2's checkpoint names its tensors without the model's "transformer.".
    prefix = f"{model.base_model_prefix}."
    prefixed = any(name.startswith(prefix) for name in snapshot)
    return tensorbus.torch.attach(model, snapshot, prefix="" if prefixed else prefix)


class Engine:
    def __init__(self, folder: Path, device: str) -> None:
        self.model = build_on_meta(folder, device)
        before = own_bytes(device)
        start = time.perf_counter()
        self.snapshot = tb.Bus().open("model")
        attach(self.model, self.snapshot)
        self.milliseconds = 1e3 * (time.perf_counter() - start)
        self.added_bytes = own_bytes(device) - before

    def generate(self, prompts: list[Tokens]) -> list[Tokens]:
        return generate(self.model, prompts)

    def report(self) -> tuple[float, int, int, list[str]]:
        weights = dict(self.model.named_parameters())
        copied = [name for name, weight in weights.items() if not self.is_shared(weight)]
        total = sum(weight.nbytes for weight in weights.values())
        return self.milliseconds, self.added_bytes, total, copied

    def is_shared(self, weight: torch.Tensor) -> bool:
        if weight.is_cpu:
            return lies_in_clean_segment(weight.data_ptr())
        return any(weight.data_ptr() == tensor.address for tensor in self.snapshot.values())


def own_bytes(device: str) -> int:
    return private_bytes() if device == "cpu" else torch.cuda.memory_allocated(device)


def lies_in_clean_segment(address: int) -> bool:
    """Asks the kernel: is this the bus's memory, in a mapping with no page copied on write?"""
    inside = False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        first, second, *_ = [*line.split(), ""]
        if not first.endswith(":"):
            start, end = (int(bound, 16) for bound in first.split("-"))
            inside = start <= address < end and "tensorbus-segment" in line
        elif inside and first == "Anonymous:":
            return second == "0"
    return False


def generate(model: Any, prompts: list[Tokens]) -> list[Tokens]:
    # PyTorch's threads spin, which is very slow when several processes compete for the cores.
    torch.set_num_threads(1)
    outputs = []
    for prompt in prompts:
        tokens = torch.tensor([prompt], device=model.device)
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": 0}
        output = model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)
        outputs.append(output[0].tolist())
    return outputs


def make_llama(folder: Path) -> Path:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=8192,
        hidden_size=512,
        intermediate_size=1408,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=2,
        # With the default, a random model soon repeats one token, which would prove little.
        initializer_range=0.1,
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="12MB")
    return folder


def find_model(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    wanted = ["*.json", "*.safetensors", "merges.txt", "tokenizer.model"]
    return Path(snapshot_download(model, allow_patterns=wanted, ignore_patterns=["*/*"]))


def verify(label: str, engine: Remote, prompts: list[Tokens], expected: list[Tokens]) -> None:
    outputs = engine.call("generate", prompts)
    if outputs != expected:
        sys.exit(f"engine {label} generated {outputs}, but plain transformers {expected}")
    milliseconds, added, total, copied = engine.call("report")
    if copied:
        sys.exit(f"engine {label} holds its own copy of {', '.join(copied)}")
    print(
        f"  engine {label}: the same tokens; attached {total / 1e6:.0f} MB of weights in "
        f"{milliseconds:.0f} ms, with {added / 1e6:.1f} MB of its own",
        flush=True,
    )


def demonstrate(folder: Path, device: str, has_tokenizer: bool) -> None:
    run_command("load", folder, "model", "--device", device)
    first, second = Remote(Engine, folder, device), Remote(Engine, folder, device)

    tokenizer: Any = AutoTokenizer.from_pretrained(folder) if has_tokenizer else None
    prompts = [tokenizer.encode(text) if tokenizer else list(text.encode()) for text in PROMPTS]
    plain: Any = AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    expected = generate(plain.to(device), prompts)
    print("\nPlain transformers generates:")
    for tokens in expected:
        print(f"  {tokenizer.decode(tokens) if tokenizer else tokens[-NEW_TOKENS:]!r}")

    print("\nTwo engines share the loaded weights:")
    verify("A", first, prompts, expected)
    verify("B", second, prompts, expected)

    print(f"\nAfter kill -9 {first.pid}, which is engine A, and its restart:")
    first.kill()
    first = Remote(Engine, folder, device)
    verify("B", second, prompts, expected)
    verify("A", first, prompts, expected)
    first.kill()
    second.kill()
    print("\nEvery output equals that of plain transformers, and no weight was copied.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", default="openai-community/gpt2", metavar="ID_OR_FOLDER")
    source.add_argument("--llama", action="store_true", help="a small random Llama: no network")
    parser.add_argument("--device", default="cpu", help="cpu, or one such as cuda:0")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, temporary_bus():
        folder = make_llama(Path(scratch)) if arguments.llama else find_model(arguments.model)
        demonstrate(folder, arguments.device, any(folder.glob("tokenizer*")))


if __name__ == "__main__":
    main()
