"""Save BERT-tiny from PyTorch, and lay out the DRAM that firmware.c expects."""

from pathlib import Path

import numpy as np
from transformers import AutoModel, AutoTokenizer, logging

import minimaia as mm
import minimaia.torch

NAME = "google/bert_uncased_L-2_H-128_A-2"
SENTENCES = ["The ferry leaves the harbour at seven, unless the fog is too thick.", "Bring a warm coat."]
TOKENS = 16
PAGE_BYTES = 4096


def dram_image(path: Path) -> bytes:
    """Each sentence with the golden model's results, and then the program, which is also saved in `path`."""
    logging.set_verbosity_error()  # The checkpoint's pre-training heads are not used.
    logging.disable_progress_bar()
    tokenizer, image = AutoTokenizer.from_pretrained(NAME), b""
    options = {"padding": "max_length", "max_length": TOKENS, "truncation": True, "return_tensors": "pt"}
    sentences = [dict(tokenizer(text, return_token_type_ids=False, **options)) for text in SENTENCES]
    with mm.Device("fpga", backend="model") as dev:
        with minimaia.torch.use(dev):
            minimaia.torch.save_program(AutoModel.from_pretrained(NAME), sentences[0], path)
        program = dev.load_program(path)
        for sentence in sentences:
            ids, mask = (sentence[name].numpy().astype(np.int32) for name in ("input_ids", "attention_mask"))
            outputs = program(input_ids=ids, attention_mask=mask)
            arrays = ids, mask, outputs["last_hidden_state"], outputs["pooler_output"]
            image += b"".join(array.tobytes() for array in arrays)
    return image + bytes(-len(image) % PAGE_BYTES) + path.read_bytes()
