"""A finding as a bug report: the faulty layer alone, with its input."""

from pathlib import Path

from google.protobuf import text_format

from isobrew.files import atomic_write
from isobrew.frontends.caffe.formats.weights import write_caffemodel
from isobrew.frontends.opening import is_onnx

from .excerpt import caffe_excerpt, distinct_names, onnx_excerpt
from .findings import Comparison, Finding
from .flow import Arrays, Flow, Inputs, parameters
from .judge import rerun


def write_case(folder: Path, flow: Flow, comparison: Comparison, finding: Finding) -> dict[str, Inputs]:
    """Writes the model and its description, and returns the .npz files that belong with them."""
    steps = [flow.net.steps[step.index] for step in finding.steps if not step.is_input]
    written = [value for step in steps for value in flow.writes[step.index]]
    reads = dict.fromkeys(value for step in steps for value in flow.reads[step.index] if value not in written)
    given = {value: finding.arrays[value].astype(flow.dtype(value)) for value in reads}
    shown = [finding.value] if finding.value in written else flow.writes[steps[-1].index]
    results, shapes = rerun(flow, steps, given), {value: array.shape for value, array in given.items()}
    if is_onnx(flow.net.path):
        files = ["model.onnx"]
        _write(folder / files[0], onnx_excerpt(flow, shapes, shown).SerializeToString())
    else:
        files, net = ["model.prototxt"], caffe_excerpt(flow, steps, shapes)
        _write(folder / files[0], text_format.MessageToString(net).encode())
        if any(step.parameters for step in steps):
            files.append("weights.caffemodel")
            layers = zip(net.layer[len(shapes) :], steps, strict=True)
            write_caffemodel(folder / files[1], net.name, [(spec, parameters(step), None) for spec, step in layers])

    archives: dict[str, Arrays] = {"input.npz": given, "expected.npz": {value: results[value] for value in shown}}
    if finding.value in written:
        archives["observed.npz"] = {finding.value: finding.arrays[finding.value]}
    lines = [
        f"isobrew and {comparison.against} part on {Path(flow.net.path).name}.",
        "",
        finding.text,
        "",
        f"{' and '.join(files)}: the layers in question, with their weights",
        "input.npz: what they were given",
        "expected.npz: what isobrew makes of that",
        *["observed.npz: what the other runtime made of it, inside the whole net"] * ("observed.npz" in archives),
        "",
        "To see it again, with a runtime or an .npz in place of X:",
        f"isobrew compare {' '.join(files)} --input input.npz --arithmetic {flow.net.arithmetic.name} --against X",
    ]
    _write(folder / "README.txt", "\n".join([*lines, ""]).encode())
    names = distinct_names(flow)
    return {file: {names[value]: array for value, array in arrays.items()} for file, arrays in archives.items()}


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)
