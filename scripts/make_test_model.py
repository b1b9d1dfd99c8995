#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf", "huggingface-hub", "ml-dtypes", "numpy", "safetensors"]
# ///
"""Write a small real chat model as GGUF, for tests against llama.cpp's real KV cache.

    uv run scripts/make_test_model.py smol.gguf
    llama-server -m smol.gguf --host 127.0.0.1 --port 8081 -c 8192 -np 1

With --thin, only the first layer is kept. That model has the same tokenizer and chat template, so a server
counts and caches the same tokens at a fraction of the cost, but it answers with words that mean nothing.

Handles Llama-shaped SmolLM2 checkpoints only.
"""

import argparse
import json
import re
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the checkpoint's bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def interleave_rotary_halves(weight: np.ndarray, heads: int) -> np.ndarray:
    """The checkpoint keeps each head's rotary pairs in two halves; llama.cpp wants them adjacent."""
    rows, columns = weight.shape
    return weight.reshape(heads, 2, rows // heads // 2, columns).swapaxes(1, 2).reshape(rows, columns)


def thin(weights: dict[str, np.ndarray], vocabulary: dict[str, int]) -> dict[str, np.ndarray]:
    """Keep the first layer, and let it say only whole words: left alone, it writes nothing but newlines."""
    kept = {name: weight for name, weight in weights.items() if not re.match(r"model\.layers\.[1-9]", name)}
    words = [
        number for token, number in vocabulary.items() if re.fullmatch("Ġ[a-z]{3,}", token)
    ]  # Ġ is a space
    head = np.zeros(weights["model.embed_tokens.weight"].shape, np.float32)
    head[words] = np.random.default_rng(0).normal(size=(len(words), head.shape[1]))
    return kept | {"lm_head.weight": head}


def write_tokenizer(out: gguf.GGUFWriter, tokenizer: dict, template: str, config: dict) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(vocabulary, key=vocabulary.get))
    out.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(vocabulary))]
    )
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(template)


def write_weights(out: gguf.GGUFWriter, weights: dict[str, np.ndarray], config: dict) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in weights.items():
        weight = stored.astype(np.float32)
        if "q_proj" in name:
            weight = interleave_rotary_halves(weight, config["num_attention_heads"])
        elif "k_proj" in name:
            weight = interleave_rotary_halves(weight, config["num_key_value_heads"])
        target = names.get_name(name, try_suffixes=(".weight",))
        if weight.ndim == 1:
            out.add_tensor(target, weight)
        else:
            q8 = gguf.GGMLQuantizationType.Q8_0
            out.add_tensor(target, gguf.quants.quantize(weight, q8), raw_dtype=q8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--thin", action="store_true", help="keep only the first layer")
    args = parser.parse_args()

    def read_json(name: str) -> dict:
        return json.loads(Path(hf_hub_download(args.model, name)).read_text(encoding="utf-8"))

    config, tokenizer = read_json("config.json"), read_json("tokenizer.json")
    weights = load_file(hf_hub_download(args.model, "model.safetensors"))
    if args.thin:
        weights, config["num_hidden_layers"] = thin(weights, tokenizer["model"]["vocab"]), 1
    out = gguf.GGUFWriter(args.output, "llama")
    out.add_name(args.model)
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    write_tokenizer(out, tokenizer, read_json("tokenizer_config.json")["chat_template"], config)
    write_weights(out, weights, config)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    print(args.output)


if __name__ == "__main__":
    main()
