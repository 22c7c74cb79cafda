"""The digests' cases again, in every other type that an operator's schema allows, each held to an outside answer."""

import math
import operator

import numpy as np
import pytest
import typed_values as exact
from digest_inputs import drawn, words
from typed_values import TYPES, assert_identical, each, edges, wrap

import isobrew

onnx = pytest.importorskip("onnx")

from digest_onnx_cases import CASES  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402
from test_onnx_digests import write_model  # noqa: E402

# Each takes Python's integers. Any other operator on integers or booleans only moves or compares them.
ELEMENTWISE = {
    "Abs": abs,
    "Add": operator.add,
    "BitShift/LEFT": exact.left_shift,
    "BitShift/RIGHT": exact.right_shift,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Div": exact.quotient,
    "Erf": lambda x: int(np.float32(math.erf(x))),
    "Mod/fmod": exact.fmod,
    "Mod": exact.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "PRelu": lambda x, slope: x * slope if x < 0 else x,
    "Pow": exact.power,
    "Relu": lambda x: max(x, 0),
    "Sign": lambda x: (x > 0) - (x < 0),
    "Sub": operator.sub,
}
REDUCTIONS = {
    "ReduceL1": lambda terms, dtype: sum(map(abs, terms)),
    "ReduceL2": lambda terms, dtype: math.isqrt(sum(x * x for x in terms)),
    "ReduceMean": lambda terms, dtype: exact.quotient(int(wrap(sum(terms), f"{dtype.kind}8")), len(terms)),
    "ReduceProd": lambda terms, dtype: math.prod(terms),
    "ReduceSum": lambda terms, dtype: sum(terms),
    "ReduceSumSquare": lambda terms, dtype: sum(x * x for x in terms),
}
# The onnx package's evaluator rounds to float32 inside these, or diverges from the float32 results that are pinned.
# They are held to the float32 model on the float64 device, and the last only to float32's constants.
NO_EVALUATOR = ("GroupNorm", "HardSwish", "LayerNorm", "LRN", "Sign", "Softmax/flat", "Gelu/tanh", "Resize/cubic")
FORMULAS = {"Erf": math.erf, "Gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2}


def run(case, arrays, folder, device="reference"):
    """The inputs that the case draws are fed, and its arrays are initializers."""
    given = zip(case.inputs, arrays, strict=True)
    fed = {f"x{k}": array for k, (source, array) in enumerate(given) if not isinstance(source, np.ndarray | None)}
    write_model(case._replace(inputs=arrays), fed, folder / "model.onnx")
    return list(isobrew.load(folder / "model.onnx", device=device)(**fed).values()), fed


def retypings():
    """Each case with each type, and the positions of the inputs that take it."""
    for case in CASES:
        name = case.name.partition("/")[0]
        if case.opset > onnx.defs.onnx_opset_version() or name in ("Cast", "CastLike", "ConstantOfShape", "If"):
            continue
        schema = onnx.defs.get_schema(name, case.opset)
        formal = [schema.inputs[min(k, len(schema.inputs) - 1)].type_str for k in range(len(case.inputs))]
        own = formal[name == "Where"]
        allowed = next(each.allowed_type_strs for each in schema.type_constraints if each.type_param_str == own)
        places = [k for k, text in enumerate(formal) if text == own or name in ("Pow", "BatchNormalization")]
        for dtype in TYPES:
            text = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype)).lower()
            is_new = dtype != np.float32 and not (dtype.kind == "f" and case.name.endswith("/integers"))
            if f"tensor({text})" in allowed and is_new and name not in ("And", "Not", "Or", "Xor"):
                yield pytest.param(case, dtype, places, id=f"{case.name}-{dtype}")


@pytest.mark.parametrize(("case", "dtype", "places"), list(retypings()))
def test_operator(case, dtype, places, tmp_path):
    arrays = [source if source is None else drawn(source, f"x{k}") for k, source in enumerate(case.inputs)]

    def changed(change):
        return [change(array, k) if k in places and array is not None else array for k, array in enumerate(arrays)]

    with np.errstate(all="ignore"):
        if dtype.kind == "f":
            arrays = changed(lambda array, _: array.astype(dtype))
            found, fed = run(case, arrays, tmp_path)
        if dtype == np.float16:
            wide, _ = run(case, changed(lambda array, _: array.astype(np.float32)), tmp_path)
            for got, expected in zip(found, wide, strict=True):
                assert_identical(got, expected.astype(got.dtype))
            assert found[0].dtype == (dtype if wide[0].dtype == np.float32 else wide[0].dtype)
        elif dtype == np.float64 and case.name in FORMULAS:
            check_float64(case, found, [np.vectorize(FORMULAS[case.name])(*arrays)])
        elif dtype == np.float64 and case.name.startswith(NO_EVALUATOR):
            narrow = changed(lambda array, _: array.astype(np.float32))
            check_float64(case, found, run(case, narrow, tmp_path, "float64")[0])
        elif dtype == np.float64:
            check_float64(case, found, ReferenceEvaluator(str(tmp_path / "model.onnx")).run(None, fed))
        else:
            check_integers(case, dtype, changed, tmp_path)


def check_float64(case, found, wanted):
    for got, expected in zip(found, wanted, strict=True):
        error = 1e-6 if case.name.startswith(NO_EVALUATOR[-1]) or got.dtype == np.float32 else 1e-12
        np.testing.assert_allclose(got, expected, error, error)


def check_integers(case, dtype, changed, folder):
    name, values = case.name.partition("/")[0], edges(dtype)
    if name == "ReduceL2":  # whose results must fit
        values = values[abs(values.astype(float)) < 2**17]
    ranks = changed(lambda array, k: np.asarray(words(f"rank {k}", array.shape) % values.size, np.float32))
    arrays = changed(lambda _, k: np.asarray(values[ranks[k].astype(int)]))
    if name == "Range":
        arrays = [np.array(n, dtype) for n in (np.iinfo(dtype).max, np.iinfo(dtype).min, np.iinfo(dtype).min // 3)]
    if case.attributes.get("mode") in ("linear", "cubic"):
        return check_blend(case, dtype, changed, folder)
    if name == "Gemm":
        with pytest.raises(isobrew.ModelError, match=f"Gemm of {dtype} with alpha = "):
            run(case, arrays, folder)
        case = case._replace(attributes=case.attributes | {"alpha": 3.0, "beta": -2.0})
    found, _ = run(case, arrays, folder)
    if function := ELEMENTWISE.get(case.name, ELEMENTWISE.get(name)):
        wanted = [each(function, dtype, *arrays)]
    elif name in REDUCTIONS:
        axes = arrays[1].tolist() if arrays[1:] else range(arrays[0].ndim)
        rows = np.moveaxis(arrays[0], axes, range(-len(axes), 0)).reshape(found[0].size, -1).tolist()
        wanted = [wrap([REDUCTIONS[name](row, dtype) for row in rows], dtype).reshape(found[0].shape)]
    elif name == "Range":
        wanted = [np.array(range(*map(int, arrays)), dtype)]
    elif name == "MatMul":
        wanted = [arrays[0] @ arrays[1]]
    elif name == "Gemm":
        a, b = (x.T if case.attributes.get(key) else x for x, key in zip(arrays, ("transA", "transB"), strict=False))
        wanted = [each(lambda y, c=0: 3 * y - 2 * c, dtype, a @ b, *arrays[2:])]
    else:
        wanted, _ = run(case, ranks, folder)
        wanted = [np.asarray(values[y.astype(int)]) if y.dtype == np.float32 else y for y in wanted]
    for pair in zip(found, wanted, strict=True):
        assert_identical(*pair)
    return None


def check_blend(case, dtype, changed, folder):
    """A blend of integers is that of reals, cut off or rounded, and held to the type's range."""
    arrays = changed(lambda array, k: (words(f"pixel {k}", array.shape) % 100).astype(dtype))
    if dtype.kind == "b":
        with pytest.raises(isobrew.ModelError, match="Resize of bool with mode = "):
            run(case, arrays, folder)
        return
    (found,), (real,) = (run(case, [arrays[0].astype(held), *arrays[1:]], folder)[0] for held in (dtype, float))
    is_cut = case.attributes["mode"] == "linear" and not case.attributes.get("antialias")
    assert found.dtype == dtype
    assert abs(found + 0.5 * is_cut - real.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)).max() < 0.501
