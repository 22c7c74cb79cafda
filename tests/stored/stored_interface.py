"""Lists the public interface of the isobrew that Python imports, as lines of a name and its parts, between tabs.

At a release, run this in the root of its checkout, and keep the lines that no earlier release has as
interfaces/VERSION.txt.
"""

import importlib
import inspect
import re
import tomllib
from pathlib import Path

import click

import caffe
import isobrew
from isobrew.cli import main

MODULES = (
    *("isobrew", "isobrew.extend", "isobrew.dnn", "isobrew.ort", "isobrew.backend"),
    *("caffe", "caffe._caffe", "caffe.io", "caffe.draw", "caffe.coord_map", "caffe.net_spec", "caffe.model_libs"),
)
# Their arguments are not public.
CONSTRUCTORS = re.compile(
    r"isobrew\.(Model|extend\.(Scalar|Tensor)|dnn\.(Net|Layer)|ort\.(?!InferenceSession).*)"
    r"|caffe\.(_caffe\..*|net_spec\.(Layers|Parameters))"
)
UNDOCUMENTED = re.compile(r".*\.Scalar\.(args|detail|kind|op)|.*\.Blob\.last_reshape")
UNDERSCORED = (  # the names of Net that scripts use
    *("_layer_names", "_blob_names", "_blobs", "_inputs", "_outputs", "_blob_loss_weights", "_top_ids", "_bottom_ids"),
    *("_forward", "_backward", "_batch", "_set_input_arrays"),
)


def arguments(function):
    """`2:name=default` can be given in the second place. One without an `=` must be given."""
    for place, argument in enumerate(inspect.signature(function).parameters.values(), 1):
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            yield "*=" if argument.kind is argument.VAR_POSITIONAL else "**="
        elif argument.name != "self":
            position = "" if argument.kind is argument.KEYWORD_ONLY else f"{place}:"
            yield position + argument.name + ("" if argument.default is argument.empty else f"={argument.default!r}")


def is_ours(thing):
    return thing.__module__.partition(".")[0] in ("isobrew", "caffe") and not hasattr(thing, "DESCRIPTOR")


def members(name, kind):
    for member in sorted({member for base in filter(is_ours, kind.__mro__) for member in vars(base)}):
        if (member[0] != "_" or member in UNDERSCORED) and not UNDOCUMENTED.fullmatch(f"{name}.{member}"):
            value = getattr(kind, member, None)
            yield f"{name}.{member}", arguments(value) if inspect.isfunction(value) else ()


def python_names(module):
    own = [name for name, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__]
    for short in getattr(module, "__all__", [name for name in own if name[0] != "_"]):
        name, value = f"{module.__name__}.{short}", getattr(module, short)
        if module.__name__.startswith("caffe.") and getattr(caffe, short, None) is value:
            yield name, ()  # described under its shorter name
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield name, [f"is={base.__name__}" for base in value.__mro__[1:-3]]
        elif inspect.isclass(value) and is_ours(value):
            yield name, () if CONSTRUCTORS.fullmatch(name) else arguments(value.__init__)
            yield from members(name, value)
        else:
            yield name, arguments(value) if inspect.isfunction(value) else ()


def flags(command):
    """As `arguments`. A positional argument has no name that its user sees."""
    places = iter(range(1, 100))
    for parameter in command.params:
        default = parameter.default if type(parameter.default) in (str, int, float) else ""
        for name in parameter.opts if isinstance(parameter, click.Option) else [f"{next(places)}:"]:
            yield name if parameter.required else f"{name}={default}"
            yield from (f"{name}={choice}|" for choice in getattr(parameter.type, "choices", ()))


def messages(descriptors):
    for message in descriptors:
        parts = [f"{field.name}={field.number},{field.type}" for field in message.fields]
        parts += [f"{value.name}={value.number}" for enum in message.enum_types for value in enum.values]
        yield f"message {message.full_name}", parts
        yield from messages(message.nested_types)


def entries(root):
    for name in MODULES:
        try:
            yield from python_names(importlib.import_module(name))
        except ModuleNotFoundError:  # it came with a later release
            continue
    context = click.Context(main)
    for name in main.list_commands(context):
        yield f"command {name}", flags(main.get_command(context, name))
    yield from messages(caffe.proto.caffe_pb2.DESCRIPTOR.message_types_by_name.values())
    yield "layer types", [f"{name}=" for name in caffe.layer_type_list()]
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    yield "programs", [f"{name}=" for name in project["scripts"]]
    yield "extras", [f"{name}=" for name in project["optional-dependencies"]]
    sources = "".join(path.read_text("utf-8") for path in Path(isobrew.__path__[0]).rglob("*.py"))
    settings = set(re.findall(r'"(ISOBREW_[A-Z]+)"', sources)) - {"ISOBREW_WORKER", "ISOBREW_DUMP"}
    yield "settings", [f"{name}=" for name in sorted(settings)]


def interface(root):
    return {name: list(parts) for name, parts in entries(root)}


if __name__ == "__main__":
    for name, parts in sorted(interface(Path()).items()):
        print(name, *parts, sep="\t")
