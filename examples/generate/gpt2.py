"""GPT-2 with a key-value cache as an ONNX graph, over the weights of a safetensors file.

An exporter's graph changes with its version, and so would the last bits. This one is the same for everyone.
"""

import onnx
from safetensors.numpy import load_file

GRAPH = """
<ir_version: 9, opset_import: ["": 20]>
gpt2 (int64[n] ids, int64[n] positions, float[n, total] mask, {past}) => (float[1, 50257] logits, {present})
<int64[3] heads = {{0, 36, 64}}, int64[2] rows = {{0, 768}}, int64[1] last = {{-1}}, float scale = {{0.125}}> {{
    words = Gather(wte_weight, ids)
    places = Gather(wpe_weight, positions)
    x0 = Add(words, places)
    {blocks}
    newest = Gather(x{layers}, last)
    normal = LayerNormalization(newest, ln_f_weight, ln_f_bias)
    logits = Gemm<transB = 1>(normal, wte_weight)
}}
"""
BLOCK = """
    a{i} = LayerNormalization(x{i}, h_{i}_ln_1_weight, h_{i}_ln_1_bias)
    b{i} = Gemm(a{i}, h_{i}_attn_c_attn_weight, h_{i}_attn_c_attn_bias)
    c{i} = Reshape(b{i}, heads)
    d{i} = Transpose<perm = [1, 0, 2]>(c{i})
    q{i}, k{i}, v{i} = Split<num_outputs = 3>(d{i})
    keys{i} = Concat<axis = 1>(past_keys{i}, k{i})
    values{i} = Concat<axis = 1>(past_values{i}, v{i})
    columns{i} = Transpose<perm = [0, 2, 1]>(keys{i})
    products{i} = MatMul(q{i}, columns{i})
    scores{i} = Mul(products{i}, scale)
    masked{i} = Add(scores{i}, mask)
    shares{i} = Softmax(masked{i})
    e{i} = MatMul(shares{i}, values{i})
    f{i} = Transpose<perm = [1, 0, 2]>(e{i})
    g{i} = Reshape(f{i}, rows)
    attended{i} = Gemm(g{i}, h_{i}_attn_c_proj_weight, h_{i}_attn_c_proj_bias)
    y{i} = Add(x{i}, attended{i})
    r{i} = LayerNormalization(y{i}, h_{i}_ln_2_weight, h_{i}_ln_2_bias)
    s{i} = Gemm(r{i}, h_{i}_mlp_c_fc_weight, h_{i}_mlp_c_fc_bias)
    t{i} = Gelu<approximate = "tanh">(s{i})
    u{i} = Gemm(t{i}, h_{i}_mlp_c_proj_weight, h_{i}_mlp_c_proj_bias)
    x{next} = Add(y{i}, u{i})
"""


def gpt2(path, layers):
    """Its inputs end in the cache, and its outputs in the next one."""
    cache = [f"{kind}{i}" for i in range(layers) for kind in ("keys", "values")]
    text = GRAPH.format(
        past=", ".join(f"float[12, past, 64] past_{name}" for name in cache),
        present=", ".join(f"float[12, total, 64] {name}" for name in cache),
        blocks="".join(BLOCK.format(i=i, next=i + 1) for i in range(layers)),
        layers=layers,
    )
    model = onnx.parser.parse_model(text)
    for name, array in load_file(path).items():
        if (name := name.removeprefix("transformer.").replace(".", "_")) in text:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model
