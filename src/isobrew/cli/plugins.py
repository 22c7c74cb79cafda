"""The option --plugin. A command that has it also imports the plugins that are installed."""

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

import click

from isobrew.extend import load_plugins

_GIVEN = "isobrew.plugins"  # in the context's `meta`


def _load(context: click.Context, option: click.Parameter, values: Sequence[str]) -> None:
    context.meta[_GIVEN] = [name.strip() for value in values for name in value.split(",") if name.strip()]
    load_plugins()
    for name in given(context):  # last, so that their types win
        _import(name)


def _import(name: str) -> None:
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise click.BadParameter(f'give the name of a module, as `import` takes it, not "{name}"')
    sys.path.append(folder := os.getcwd())  # only for now, or a model's Python layers could come from there too
    try:
        importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise click.BadParameter(f'there is no module "{name}" here, in PYTHONPATH or installed') from None
        frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in frame.filename]
        cause = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()
        raise click.BadParameter(f'the module "{name}" cannot be imported:\n{cause}') from None
    finally:
        del sys.path[max(k for k, entry in enumerate(sys.path) if entry == folder)]


def given(context: click.Context) -> list[str]:
    return list(context.meta.get(_GIVEN, ()))


option = click.Option(
    ["--plugin"],
    metavar="MODULE",
    multiple=True,
    expose_value=False,
    callback=_load,
    help="Import this module, which adds layer types. Repeatable.",
)
