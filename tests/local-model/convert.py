"""Downloads a tiny chat model and writes it as GGUF, for llama-server. Usage: convert.py OUTPUT"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name: str) -> bytes:
    return Path(hf_hub_download(MODEL, name)).read_bytes()


def tensors(safetensors: bytes) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Each tensor, widened from bfloat16, which is the upper half of a float32."""
    header_end = 8 + int.from_bytes(safetensors[:8], "little")
    header = json.loads(safetensors[8:header_end])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = (header_end + offset for offset in entry["data_offsets"])
        halves: np.ndarray = np.frombuffer(safetensors[start:end], np.uint16)
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleave(weights: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """llama.cpp rotates neighbouring rows together; this model pairs a head's two halves."""
    rows = np.arange(len(weights)).reshape(-1, 2, head_size // 2)
    return weights[rows.transpose(0, 2, 1).ravel()]


def describe_shape(writer: gguf.GGUFWriter, config: dict[str, Any], head_size: int) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokens(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    tokenizer = json.loads(download("tokenizer.json"))
    by_number = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_number)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_number[number] for number in range(len(by_number))])
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def main(output: str) -> None:
    config = json.loads(download("config.json"))
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(output, "llama")
    describe_shape(writer, config, head_size)
    describe_tokens(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in tensors(download("model.safetensors")):
        layer = name.removesuffix(".weight")
        ordered = interleave(weights, head_size) if layer.endswith(("q_proj", "k_proj")) else weights
        writer.add_tensor(f"{names[layer]}.weight", ordered)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
