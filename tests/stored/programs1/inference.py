import warnings

import numpy as np
from printing import numbers, show

import isobrew
from isobrew.extend import elementwise, exp, fma, log, maximum, minimum, power, select, sigmoid, sqrt, tanh

warnings.simplefilter("ignore", isobrew.ModelWarning)
model = isobrew.load("net.prototxt", None, device="cpu", threads=2, outputs=["conv", "prob"], allow_python=False)
print(isinstance(model, isobrew.Model), model.inputs, model.outputs, model.device)
for batch in 2, 3:
    outputs = model(numbers(batch, 3, 8, 8))
    print(type(outputs).__name__, list(outputs))
    show("conv", outputs["conv"])
    show("prob", outputs["prob"])
show("from a list", model(data=numbers(2, 3, 8, 8).astype(int).tolist())["prob"])
show("reference", isobrew.load("net.prototxt", device="reference")(numbers(2, 3, 8, 8))["prob"])

for mistake in (
    lambda: isobrew.load("missing.prototxt"),
    lambda: isobrew.load("net.prototxt", outputs=["missing"]),
    lambda: isobrew.load("net.prototxt", device="cuda:99"),
    lambda: model(np.zeros((3, 8, 8))),
    lambda: model(other=np.zeros((2, 3, 8, 8))),
    lambda: elementwise("ReLU")(lambda x: x),
):
    try:
        mistake()
    except (isobrew.Error, ValueError) as error:
        print(type(error).__name__, isinstance(error, ValueError))


@elementwise("Mish")  # a later release has a Mish of its own
def mish(x, *, beta=1.0):
    return x * tanh(select(beta * x > 20, x, log(1 + exp(beta * x)) / beta))


@elementwise("Mixture")
def mixture(x, y, *, gain):
    chosen = select((x < y) & ~y.equals(0) | (x >= 2), sigmoid(x), sqrt(abs(y)))
    return fma(chosen, gain, power(maximum(x, 0.5), minimum(y, 1)))


with open("own.prototxt", "w") as file:
    file.write("""
        force_backward: true
        input: "x" input_shape { dim: [2, 5] }
        layer { name: "a" type: "Mish" bottom: "x" top: "a" setting { name: "beta" value: 2 } }
        layer { name: "b" type: "Mixture" bottom: "x" bottom: "a" top: "b" setting { name: "gain" value: 3 } }
    """)
show("own layers", isobrew.load("own.prototxt")(x=numbers(2, 5))["b"])

import caffe  # noqa: E402

net = caffe.Net("own.prototxt", caffe.TEST)
net.forward(x=numbers(2, 5))
show("their gradient", net.backward(b=np.ones((2, 5)))["x"])
