"""Sentence embeddings from all-MiniLM-L6-v2, and a digest of their bits that is the same on every machine."""

import hashlib
import sys

import numpy as np
import onnx.parser
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import isobrew

NAME, REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
SENTENCES = ["The cat sleeps on the sofa.", "A kitten is napping on the couch.", "Interest rates rose again."]
# NumPy's sums depend on the processor, so isobrew pools too. Scaling to length 1 makes the sum a mean.
POOLING = """
<ir_version: 8, opset_import: ["": 17]>
pool (float[n, length, width] states, float[n, length, 1] mask) => (float[n, width] embeddings, float[n, n] cosines)
<int64[1] tokens = {1}> {
    kept = Mul(states, mask)
    sums = ReduceSum<keepdims = 0>(kept, tokens)
    lengths = ReduceL2<axes = [1]>(sums)
    embeddings = Div(sums, lengths)
    cosines = Gemm<transB = 1>(embeddings, embeddings)
}
"""

sentences = sys.argv[1:] or SENTENCES
tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json", revision=REVISION)).compile()
encoded = tokenizer.encode_batch(sentences, padding=Padding())
ids, mask = np.array([each.ids for each in encoded]), np.array([each.attention_mask for each in encoded])

model = isobrew.load(hf_hub_download(NAME, "onnx/model.onnx", revision=REVISION))
states = model(input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)["last_hidden_state"]
pooled = isobrew.load(onnx.parser.parse_model(POOLING))(states, mask[..., None])

for cosine, sentence in zip(pooled["cosines"][0], sentences, strict=True):
    print(f"{cosine:6.3f}  {sentence}")
print("digest", hashlib.sha256(pooled["embeddings"].astype("<f4").tobytes()).hexdigest()[:16])
