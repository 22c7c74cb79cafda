"""Greedy text from DistilGPT2, and a digest of every step's logits that is the same on every machine."""

import hashlib
import sys

import numpy as np
from gpt2 import gpt2
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import isobrew

NAME, REVISION, LAYERS, TOKENS = "distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa", 6, 12

prompt = " ".join(sys.argv[1:]) or "The best thing about a rainy day is"
tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json", revision=REVISION)).compile()
model = isobrew.load(gpt2(hf_hub_download(NAME, "model.safetensors", revision=REVISION), LAYERS))

ids, digest = tokenizer.encode(prompt).ids, hashlib.sha256()
cache = [np.zeros((12, 0, 64), np.float32)] * (2 * LAYERS)
for _ in range(TOKENS):
    positions = np.arange(cache[0].shape[1], len(ids))  # of the tokens that are not in the cache yet
    mask = np.where(np.arange(len(ids)) <= positions[:, None], 0, -np.inf)
    logits, *cache = model(ids[positions[0] :], positions, mask, *cache).values()
    ids.append(int(logits.argmax()))
    digest.update(logits.astype("<f4").tobytes())

print(tokenizer.decode(ids))
print("digest", digest.hexdigest()[:16])
