"""An engine decodes speculatively, and streams its tokens to an asyncio front end.

They are two processes. The model and its draft are opened from the bus, and the text is compared
with that of plain greedy decoding by transformers.
"""

import argparse
import asyncio
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

import tensorbus as tb
from generate import NEW_TOKENS, Tokens, attach, build_on_meta, find_model, generate
from stage import run_command, temporary_bus

PROMPTS = {
    101: "The best way to share memory between processes is",
    102: "Once upon a time",
    103: "The capital of France is",
    104: "One, two, three, four,",
}
GUESSES = 4
Requests = dict[int, Tokens]


def predict(model: Any, text: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """The likeliest token for each of places[batch, n]. For brevity there is no KV cache."""
    hidden = model.base_model(text, use_cache=False).last_hidden_state
    before = torch.take_along_dim(hidden, places[..., None] - 1, dim=1)
    tokens: torch.Tensor = model.lm_head(before).argmax(-1)
    return tokens


def speculate(
    model: Any, draft: Any, text: torch.Tensor, lengths: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Extends each row. Gives the model's tokens, and how many follow from right guesses."""
    places = lengths[:, None] + torch.arange(GUESSES + 1, device=text.device)
    for place in places[:, :-1].split(1, dim=1):
        text.scatter_(1, place, predict(draft, text, place))
    tokens = predict(model, text, places)
    right = tokens[:, :-1] == text.gather(1, places[:, :-1])
    text.scatter_(1, places, tokens)
    return tokens, 1 + right.cumprod(1).sum(1)


def run_engine(folders: dict[str, Path], device: str, requests: Requests) -> None:
    torch.set_num_threads(1)
    bus = tb.Bus()
    with bus.token_writer("engine", max_tokens=GUESSES + 1) as writer, torch.no_grad():
        model, draft = (
            attach(build_on_meta(folders[name], device), bus.open(name))
            for name in ("model", "draft")
        )
        ids = torch.tensor(list(requests), device=device)
        lengths = torch.tensor([len(prompt) for prompt in requests.values()], device=device)
        ends = lengths + NEW_TOKENS
        width = int(ends.max()) + GUESSES + 1
        rows = [prompt + [0] * (width - len(prompt)) for prompt in requests.values()]
        text = torch.tensor(rows, device=device)
        while (lengths < ends).any():
            tokens, counts = speculate(model, draft, text, lengths)
            counts = counts.minimum(ends - lengths)
            lengths += counts
            finished = lengths == ends
            # On a GPU this queues one kernel. The tokens are never copied to the host first.
            writer.send(tokens, counts, request_ids=ids, states=finished, stop=finished.all())


async def run_front_end(requests: Requests, decode: Callable[[Tokens], object]) -> Requests:
    answers = {request: list(prompt) for request, prompt in requests.items()}
    with tb.Bus().token_reader("engine", timeout=240) as reader:
        async for step in reader:
            assert step.request_ids is not None
            pieces = [step.tokens(slot).tolist() for slot in range(len(step.counts))]
            for request, piece in zip(step.request_ids.tolist(), pieces, strict=True):
                answers[request] += piece
            shown = (f"{decode(piece)!r:22}" if piece else " " * 22 for piece in pieces)
            print(f"  step {step.sequence:2}:", " ".join(shown).rstrip(), flush=True)
    return answers


def make_tiny(scratch: Path) -> dict[str, Path]:
    """The draft is the model without its weak last layer, so it often guesses right."""
    torch.manual_seed(0)
    sizes: Any = {"vocab_size": 256, "n_embd": 64, "n_head": 4, "n_layer": 4}
    config = GPT2Config(**sizes, initializer_range=0.2, bos_token_id=None, eos_token_id=None)
    model = AutoModelForCausalLM.from_config(config)
    for weight in model.transformer.h[-1].parameters():
        weight.data *= 0.75
    model.save_pretrained(scratch / "model")
    del model.transformer.h[-1]
    model.config.n_layer -= 1
    model.save_pretrained(scratch / "draft")
    return {"model": scratch / "model", "draft": scratch / "draft"}


def demonstrate(folders: dict[str, Path], device: str, tokenizer: Any) -> None:
    for name, folder in folders.items():
        run_command("load", folder, name, "--device", device)
    encode = tokenizer.encode if tokenizer else str.encode
    decode = tokenizer.decode if tokenizer else list
    requests = {request: list(encode(prompt)) for request, prompt in PROMPTS.items()}

    print("\nWhat the front end gets for each request:")
    spawn = multiprocessing.get_context("spawn")
    engine = spawn.Process(target=run_engine, args=(folders, device, requests), daemon=True)
    engine.start()
    answers = asyncio.run(run_front_end(requests, decode))
    engine.join()

    print("\nThe answers:")
    plain: Any = AutoModelForCausalLM.from_pretrained(folders["model"])
    expected = generate(plain.to(device), list(requests.values()))
    for (request, answer), greedy in zip(answers.items(), expected, strict=True):
        if answer != greedy:
            sys.exit(f"request {request} got {answer}, but greedy decoding gives {greedy}")
        print(f"  {request}: {decode(answer if tokenizer else answer[-NEW_TOKENS:])!r}")
    print(f"\nAll {len(answers)} equal those of plain greedy decoding.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="small random models: no network")
    parser.add_argument("--device", default="cpu", help="cpu, or one such as cuda:0")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, temporary_bus():
        if arguments.tiny:
            demonstrate(make_tiny(Path(scratch)), arguments.device, None)
        else:
            model, draft = find_model("openai-community/gpt2"), find_model("distilbert/distilgpt2")
            tokenizer = AutoTokenizer.from_pretrained(model)
            demonstrate({"model": model, "draft": draft}, arguments.device, tokenizer)


if __name__ == "__main__":
    main()
