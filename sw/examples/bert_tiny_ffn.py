"""The first feed-forward block of BERT-tiny, with its trained weights, on the RTL.

Needs `huggingface_hub` (the `models` extra), and downloads 18 MB the first time.
"""

import math

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import minimaia as mm

MODEL = "google/bert_uncased_L-2_H-128_A-2"
TOKENS = np.arange(2000, 2128)

weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
w1, b1, w2, b2 = (
    weights[f"bert.encoder.layer.0.{part}.dense.{kind}"]
    for part in ("intermediate", "output")
    for kind in ("weight", "bias")
)
# The input: the embeddings of some common words, normalised as the block expects.
x = weights["bert.embeddings.word_embeddings.weight"][TOKENS]
x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)

results = {}
for backend in ("model", "rtl"):
    with mm.Device("tile", backend=backend) as dev:
        before = dev.counters()
        hidden = mm.ops.linear(
            dev.tensor(x, "bf16"), dev.tensor(w1, "bf16"), dev.tensor(b1), activation="gelu", format="bf16"
        )
        results[backend] = mm.ops.linear(hidden, dev.tensor(w2, "bf16"), dev.tensor(b2)).numpy()
        used = dev.counters() - before

h = x.astype(np.float64) @ w1.T + b1
exact = (h * (1 + np.vectorize(math.erf)(h / math.sqrt(2))) / 2) @ w2.T + b2
cosine = np.vdot(results["rtl"], exact) / (np.linalg.norm(results["rtl"]) * np.linalg.norm(exact))

assert results["rtl"].tobytes() == results["model"].tobytes()
assert cosine >= 0.9999
print(f"rtl equals model bit for bit; cosine to float64 {cosine:.6f}; {used.cycles:,} cycles")
