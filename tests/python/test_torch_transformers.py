"""Real architectures from transformers, small, on shared weights."""

import pytest
import torch
import transformers

from tensorbus.torch import attach, tensors

TOKENS = {"vocab_size": 64, "bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def torch_device(request):
    return request.param


def pair(config, device):
    torch.manual_seed(0)
    original = transformers.AutoModelForCausalLM.from_config(config).to(device).eval()
    with torch.device("meta"):
        return original, transformers.AutoModelForCausalLM.from_config(config).eval()


def llama(tied):
    return transformers.LlamaConfig(
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=tied,
        **TOKENS,
    )


def assert_generates_the_same(model, original, device):
    prompt = torch.tensor([[1, 5, 9]], device=device)
    with torch.no_grad():
        assert torch.equal(model(prompt).logits, original(prompt).logits)
    options = {"max_new_tokens": 8, "do_sample": False}
    assert torch.equal(model.generate(prompt, **options), original.generate(prompt, **options))


@pytest.mark.parametrize("tied", [False, True])
def test_llama_runs_on_published_tensors(bus, torch_device, tied):
    original, model = pair(llama(tied), torch_device)
    bus.publish("llama", tensors(original))
    attach(model, bus.open("llama"))
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
    assert_generates_the_same(model, original, torch_device)


def test_llama_runs_on_a_checkpoint_once_its_rotary_table_is_built(bus, torch_device, tmp_path):
    original, model = pair(llama(tied=True), torch_device)
    original.save_pretrained(tmp_path)
    bus.load("llama", tmp_path, device=torch_device)
    with pytest.raises(KeyError, match="rotary_emb.inv_freq"):
        attach(model, bus.open("llama"))
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to(torch_device)
    attach(model, bus.open("llama"))
    assert_generates_the_same(model, original, torch_device)


def test_gpt2_runs_on_a_checkpoint_of_its_body(bus, torch_device, tmp_path):
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=4, n_positions=32, **TOKENS)
    original, model = pair(config, torch_device)
    original.transformer.save_pretrained(tmp_path)
    bus.load("gpt2", tmp_path, device=torch_device)
    attach(model, bus.open("gpt2"), prefix="transformer.")
    assert model.lm_head.weight is model.transformer.wte.weight
    assert_generates_the_same(model, original, torch_device)
