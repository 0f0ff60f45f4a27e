"""Downloads a model of the SmolLM2 family and writes it in llama.cpp's format, as FOLDER/model.gguf.

llama.cpp's own converter is not in its conda package, and needs PyTorch. scripts/install-local-model runs this program
in an environment of its own, with the arguments MODEL and FOLDER.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy
from huggingface_hub import snapshot_download


def convert(name: str, folder: Path) -> None:
    """Download a model from Hugging Face into a folder, and convert it there."""
    snapshot_download(name, local_dir=folder, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"])
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    _add_shape(writer, config)
    _add_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_text()))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for tensor_name, weights in _tensors(folder / "model.safetensors"):
        if head_count := heads.get(tensor_name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows together, whereas the original pairs the two halves of each head.
            weights = weights.reshape(head_count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(tensor_name, try_suffixes=(".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: Any, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: Any, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each tensor of a safetensors file as 32-bit floats. NumPy lacks BF16, which is the upper half of those."""
    content = path.read_bytes()
    data_start = 8 + int.from_bytes(content[:8], "little")
    for name, entry in json.loads(content[8:data_start]).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", f"{name} has the type {entry['dtype']}"
            start, end = (data_start + offset for offset in entry["data_offsets"])
            halves = numpy.frombuffer(content[start:end], dtype=numpy.uint16)
            yield name, (halves.astype(numpy.uint32) << 16).view(numpy.float32).reshape(entry["shape"])


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
