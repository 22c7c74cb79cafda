"""`isobrew export`: a Caffe model as an ONNX file."""

import importlib.util
import os
import warnings
from collections.abc import Sequence

import click

from isobrew.errors import Error, ModelWarning
from isobrew.extras import needs
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.opening import is_onnx
from isobrew.ir.arithmetic import DEFAULT
from isobrew.model import load
from isobrew.stand_in import why_no_onnxruntime

from . import options
from .results import printable


@click.command("export")
@click.argument("model_path", metavar="MODEL")
@click.argument("weights", required=False)
@click.option("-o", "--output", metavar="FILE", required=True, help="The .onnx file to write.")
@click.option("--blob", "blobs", metavar="NAME", multiple=True, help="Stop at this blob, as an output. Repeatable.")
@click.option("--dynamic-size", is_flag=True, help="Keep the inputs' height and width dynamic.")
@options.allow_python
@options.arithmetic
def command(
    model_path: str,
    weights: str | None,
    output: str,
    blobs: Sequence[str],
    dynamic_size: bool,
    allow_python: bool,
    arithmetic: str | None,
) -> None:
    """Write a model as ONNX, and check it in ONNX Runtime."""
    if is_onnx(model_path):
        raise Error(f"{model_path} is ONNX already: export takes a prototxt")
    if not importlib.util.find_spec("onnx"):
        raise Error(needs("export", "onnx"))
    from isobrew.export.check import TOLERANCE, errors_in_onnxruntime, other_size
    from isobrew.export.model import OPSET, export, save

    model, net = options.load_model(model_path, weights, blobs, allow_python, arithmetic)
    if os.path.exists(output) and any(os.path.samefile(output, given) for given in (model_path, weights) if given):
        raise Error(f"{output} is one of the model's own files: choose another name for the ONNX file")
    assert isinstance(net, Net)
    exported = export(net, model.outputs, dynamic_size)
    save(exported, output)
    click.echo(f"Wrote {output}: {len(exported.graph.node)} nodes of opset {OPSET}, passed by the ONNX checker")
    if net.arithmetic.blocks:
        click.echo(
            f"The file holds float32 weights and no arithmetic: choose {net.arithmetic.name} again when you load it"
        )
    if reason := why_no_onnxruntime():
        click.echo(f"{reason}, so the results were not compared")
        return
    if net.arithmetic.blocks:  # whose rounding would fail the check, or else hide a fault from it
        with warnings.catch_warnings(action="ignore", category=ModelWarning):  # they have been given
            model = load(model_path, weights, outputs=model.outputs, allow_python=allow_python, arithmetic=DEFAULT.name)
        click.echo("It is checked against isobrew's float32")
    checks = {"": errors_in_onnxruntime(model, model.inputs, output)}
    if dynamic_size and (shapes := other_size(net, model.inputs, exported)):
        size = next(shape for name, shape in shapes.items() if shape != model.inputs[name])
        checks[f" at {size[-2]}x{size[-1]}"] = errors_in_onnxruntime(model, shapes, output)
    for where, errors in checks.items():
        for name, error in errors.items():
            click.echo(printable(f"{name}{where}: ONNX Runtime differs by {error:.1e} of the output's scale"))
    if max(error for errors in checks.values() for error in errors.values()) > TOLERANCE:
        raise Error(f"ONNX Runtime differs by more than {TOLERANCE:g}; --blob compares earlier blobs")
