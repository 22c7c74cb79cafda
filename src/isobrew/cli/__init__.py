"""The `isobrew` and `caffe` commands. Each command is the `command` of a module that is imported only to run it."""

import importlib
import io
import sys
import warnings
from pathlib import PurePath
from typing import Any

import click

from isobrew.errors import Error, ModelWarning
from isobrew.frontends.caffe import log
from isobrew.version import CAFFE_VERSION, __version__

from . import gflags, plugins

COMMANDS: tuple[str, ...] = (
    "run",
    "train",
    "test",
    "time",
    "export",
    "fingerprint",
    "verify",
    "compare",
    "inspect",
    "devices",
    "device_query",
)
COMMANDS += ("convert_imageset", "compute_image_mean", "extract_features")
COMMANDS += ("convert_annoset", "create_label_map", "get_image_size")
COMMANDS += ("upgrade_net_proto_text", "upgrade_net_proto_binary", "upgrade_solver_proto_text")
COMMANDS += ("convert_mnist_data", "convert_mnist_siamese_data", "convert_cifar_data", "classification")
COMMANDS += ("parse_log", "parse_log.sh", "extract_seconds", "plot_training_log", "summarize", "link_tools")
READ_NETS = {  # these import plugins
    *("run", "train", "test", "time", "export", "fingerprint", "verify", "compare", "inspect"),
    *("extract_features", "classification", "summarize", "upgrade_net_proto_text", "upgrade_solver_proto_text"),
}
EXPLAINED = Error, OSError, MemoryError, UnicodeEncodeError  # what a user can fix, and so needs no traceback


class EntryPoint(click.Command):
    """A command that a process starts with, and so owns the standard streams."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # as Python has the error stream
        return super().main(*args, **kwargs)


class Commands(EntryPoint, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name.replace('.', '_')}").command
        if cmd_name in READ_NETS and plugins.option not in command.params:
            command.params.append(plugins.option)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        word, rest = gflags.take_command_word(args)
        command = self.get_command(ctx, word) if word else None
        if word and not command:
            return super().parse_args(ctx, [word, *rest])
        program = word if word and word not in gflags.CAFFE_COMMANDS else "caffe"
        line = gflags.respell(rest, command, program)
        log.SETTINGS.program, log.SETTINGS.flags = program, line.glog
        if word and line.arguments != ["--version"]:
            return super().parse_args(ctx, [word, *line.arguments])
        return super().parse_args(ctx, line.arguments or (["--help"] if _is_called_caffe(ctx) else []))

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            show = warnings.showwarning

            def show_briefly(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
                if issubclass(category, ModelWarning):
                    click.echo(f"Warning: {message}", err=True)
                else:
                    show(message, category, *where, **more)

            warnings.showwarning = show_briefly
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly, as `| head` expects
            except EXPLAINED as error:
                raise click.ClickException(explain(error)) from None


def _is_called_caffe(ctx: click.Context) -> bool:
    return PurePath(ctx.info_name or "").stem.lower() == "caffe"


def _show_version(ctx: click.Context, option: click.Parameter, is_given: bool) -> None:
    """Programs that drive Caffe read its version here."""
    if is_given:
        click.echo(f"caffe version {CAFFE_VERSION}" if _is_called_caffe(ctx) else f"isobrew {__version__}")
        ctx.exit()


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, UnicodeEncodeError):
        return (
            f"the name {error.object[:200]!a} does not fit the encoding {error.encoding}:"
            " give names in UTF-8, and use a UTF-8 locale or set PYTHONUTF8=1"
        )
    return f"out of memory: {error}".removesuffix(": ") if isinstance(error, MemoryError) else str(error)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Run and train Caffe models, with the same bits on every machine."""
