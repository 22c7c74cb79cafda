"""The bits of every layer type: tops `y`, bottoms' gradients `dx`, parameters after a pass `p`, and their `dp`."""

import digest_registries
import numpy as np
import pytest
from digest_inputs import ROUNDS, drawn, signed
from digest_layer_cases import CASES, OPENCV_CASES
from digest_pins import Digests, check_complete, check_names, check_pin, pinned_families, stored

import caffe

EXEMPT = {
    "HDF5Output": "it copies its bottoms to a file",
    "Input": "it computes nothing, and feeds every case",
    "Python": "the arithmetic is the user's",
    "Silence": "it has no top",
}


def write_net(case, folder):
    """A layer's name selects its random numbers, so "subject" is part of the pins."""
    text, links = "force_backward: true\n", [f'top: "y{k}"' for k in range(case.tops)]
    for k, bottom in enumerate(case.bottoms):
        shape = f"shape {{ dim: {list(drawn(bottom, '').shape)} }}"
        text += f'layer {{ name: "x{k}" type: "Input" top: "x{k}" input_param {{ {shape} }} }}\n'
        links.append(f'bottom: "x{k}"')
    kind = case.name.partition("/")[0].removeprefix("opencv::")
    text += f'layer {{ name: "subject" type: "{kind}" {" ".join(links)} {case.settings} }}\n'
    (folder / "net.prototxt").write_text(text, "utf-8")
    return str(folder / "net.prototxt")


def layer_digests(case, folder):
    caffe.set_random_seed(7)
    net, digests = caffe.Net(write_net(case, folder), getattr(caffe, case.phase)), Digests()
    bottoms = {f"x{k}": net.blobs[f"x{k}"] for k in range(len(case.bottoms))}
    tops = {f"y{k}": net.blobs[f"y{k}"] for k in range(case.tops)}
    params = {f"p{k}": blob for k, blob in enumerate(net.params.get("subject", ()))}
    for turn in range(ROUNDS):
        for (name, blob), source in zip(bottoms.items(), case.bottoms, strict=True):
            blob.data[...] = drawn(source, name, turn)
        for name, blob in params.items():
            blob.data[...] = drawn(case.params(*blob.data.shape), name, turn)
        net.forward()
        for name, blob in (tops | params).items():
            digests.add(name, blob.data)
        if case.backward:
            for name, blob in tops.items():
                blob.diff[...] = drawn(signed(*blob.data.shape), f"d{name}", turn)
            if turn % 2 == 0:  # so every other pass adds to the gradients of the one before
                net.clear_param_diffs()
            net.backward()
            for name, blob in (bottoms | params).items():
                digests.add(f"d{name}", blob.diff)
    return digests


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_layer(case, device, tmp_path):
    check_pin("layers", case.name, layer_digests(case, tmp_path))


@pytest.mark.parametrize("case", OPENCV_CASES, ids=lambda case: case.name)
def test_layer_as_opencv_has_it(case, device, tmp_path):
    from isobrew import dnn  # here, so that the other cases also run on a release that lacks it

    net, digests = dnn.readNetFromCaffe(write_net(case, tmp_path)), Digests()
    for turn in range(ROUNDS):
        if case.weights and turn % 8 == 0:  # new weights make it build the net again
            net.getLayer("subject").blobs = [drawn(source, f"p{k}", turn) for k, source in enumerate(case.weights)]
        for k, source in enumerate(case.bottoms):
            net.setInput(drawn(source, f"x{k}", turn), f"x{k}")
        for k, top in enumerate(net.forwardAndRetrieve(["subject"])[0]):
            digests.add(f"y{k}", top)
    check_pin("layers", case.name, digests)


def test_every_layer_type_has_a_pin():
    names = [case.name for case in CASES + OPENCV_CASES]
    elsewhere = [*(name for name, *_ in stored("sources")), *pinned_families("fork"), *EXEMPT]
    check_complete(digest_registries.layer_types(), [*names, *elsewhere])
    check_names("layers", names)


def test_a_digest_tells_all_bits_apart_but_those_of_nans():
    def digest(*bits, shape=(2,)):
        digests = Digests()
        digests.add("y", np.array(bits, np.uint32).view(np.float32).reshape(shape))
        return digests.words()

    one = 0x3F800000
    assert digest(one, 0x7FC00000) == digest(one, 0xFFC00123)
    assert digest(one, 0) not in (digest(one, 2**31), digest(one, 1), digest(one + 1, 0), digest(one, 0, shape=(1, 2)))
