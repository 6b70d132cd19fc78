"""An unedited Hugging Face model on the RTL, with one line. It needs `pip install 'minimaia[torch]'`."""

import torch
from transformers import AutoModel, AutoTokenizer

import minimaia as mm
import minimaia.torch

NAME = "google/bert_uncased_L-2_H-128_A-2"

model = AutoModel.from_pretrained(NAME)
inputs = AutoTokenizer.from_pretrained(NAME)("The ferry leaves the harbour at seven.", return_tensors="pt")
compiled = torch.compile(model, backend="minimaia")  # The one line.

# The rest is optional: it picks the device and the format, forbids the host any arithmetic, and reports.
with torch.no_grad(), mm.Device("tile") as dev, minimaia.torch.use(dev, weights="mx9", strict=True):
    with minimaia.torch.report() as report:
        result = compiled(**inputs).last_hidden_state
    expected = model(**inputs).last_hidden_state

cosine = torch.cosine_similarity(result, expected, dim=-1).min().item()
print(report)
print(f"Every token is within a cosine of {cosine:.5f} of FP32 on the CPU.")
assert cosine > 0.999
