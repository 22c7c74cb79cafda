"""Turns Caffe's way of writing flags into click's: one dash or two, anywhere, with gflags' and glog's own mixed in."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import click

from isobrew.frontends.caffe.log import FALSE, TRUE

from .flag_sources import SOURCES, Argument, expand, value_of

GLOG_SWITCHES = {
    *("logtostderr", "alsologtostderr", "colorlogtostderr", "log_prefix"),
    *("drop_log_memory", "stop_logging_if_full_disk", "symbolize_stacktrace"),
}
GLOG_NUMBERS = {
    *("minloglevel", "stderrthreshold", "v"),
    *("logbufsecs", "logbuflevel", "logemaillevel", "logfile_mode", "max_log_size"),
}
GLOG_SETTINGS = GLOG_NUMBERS | {"log_dir", "vmodule", "log_link", "log_backtrace_at", "alsologtoemail", "logmailer"}
HELP_SWITCHES = {"h", "help", "helpfull", "helpshort", "helppackage", "helpxml"}
HELP_SETTINGS = {"helpon", "helpmatch"}
CAFFE_COMMANDS = {"train", "test", "time", "device_query"}
CAFFE_FLAGS = {  # Caffe takes them all with each of its commands
    *("gpu", "solver", "model", "phase", "level", "stage", "snapshot", "weights", "iterations"),
    *("sigint_effect", "sighup_effect"),
}
SWITCHES = GLOG_SWITCHES | HELP_SWITCHES | {"version"}
SETTINGS = GLOG_SETTINGS | HELP_SETTINGS | SOURCES | {"undefok", "tab_completion_columns", "tab_completion_word"}


class Line(NamedTuple):
    arguments: list[str]  # for click
    glog: dict[str, str]


def _excused(arguments: Sequence[Argument]) -> set[str]:
    """The flags that -undefok lets be unknown."""
    remaining = iter(arguments)
    names = [name.strip() for a in remaining if a.name == "undefok" for name in value_of(a, remaining).split(",")]
    return {prefix + name for name in names if name for prefix in ("", "no")}


def take_command_word(args: Sequence[str]) -> tuple[str | None, list[str]]:
    """The first argument that is neither a flag nor a flag's value, and the others."""
    arguments, is_value = [Argument(text) for text in args], False
    alone = {prefix + name for name in SWITCHES for prefix in ("", "no")} | (
        _excused(arguments) - SETTINGS - CAFFE_FLAGS
    )
    for position, argument in enumerate(arguments):
        if not is_value and not argument.text.startswith("-"):
            return argument.text, [*args[:position], *args[position + 1 :]]
        is_value = not is_value and argument.name not in alone and "=" not in argument.text
    return None, list(args)


def _switch(flag: Argument, names: Collection[str]) -> tuple[str, bool] | None:
    """Its name and value, if it is one of these: -name, -noname, -name=true or -name=false."""
    _, equals, value = flag.text.partition("=")
    if flag.name not in names:
        return (flag.name[2:], False) if flag.name.startswith("no") and flag.name[2:] in names else None
    if equals and value.lower() not in TRUE | FALSE:
        raise click.UsageError(f'-{flag.name} takes true or false, not "{value}"')
    return flag.name, value.lower() not in FALSE


def _setting(flag: Argument, remaining: Iterator[Argument]) -> str:
    value = value_of(flag, remaining)
    if flag.name in GLOG_NUMBERS and not value.removeprefix("-").isdecimal():
        raise click.UsageError(f'-{flag.name} takes a whole number, not "{value}"')
    return value


def respell(args: Sequence[str], command: click.Command | None, program: str) -> Line:
    """The arguments as `command` declares them, or just --help or --version. Flag files name the `program`."""
    declared = [option for option in (command.params if command else ()) if isinstance(option, click.Option)]
    options = {
        spelling.lstrip("-").replace("_", "-"): (spelling, not (option.is_flag or option.count))
        for option in declared
        for spelling in (*option.opts, *option.secondary_opts)
    }
    off_unless_given = {
        o.opts[-1].lstrip("-").replace("-", "_") for o in declared if o.is_flag and not o.secondary_opts
    }
    arguments = expand([Argument(text) for text in args], program)
    excused, remaining = _excused(arguments), iter(arguments)
    result: list[str] = []
    switches: dict[str, bool] = {}
    settings: dict[str, str] = {}
    for argument in remaining:
        name = argument.name
        if argument.text == "--":
            result += [argument.text, *(each.text for each in remaining)]
        elif found := _switch(Argument(_underscored(argument)), off_unless_given | SWITCHES):
            switches[found[0]] = found[1]
        elif name.replace("_", "-") in options:
            spelling, takes_value = options[name.replace("_", "-")]
            _, equals, value = argument.text.partition("=")
            if takes_value:
                result += [spelling, value_of(argument, remaining)]
            else:
                result.append(spelling if value.lower() in TRUE else spelling + equals + value)
        elif name in SETTINGS:
            settings[name] = _setting(argument, remaining)
        elif name in CAFFE_FLAGS and (command is None or command.name in CAFFE_COMMANDS):
            value_of(argument, remaining)
            if command:
                click.echo(f"Warning: {command.name} does not use -{name}", err=True)
        elif name in excused:
            continue
        elif argument.place:  # programs share flag files
            click.echo(f"Warning: {argument.place}: there is no flag -{name}", err=True)
        else:
            # click would take an unknown word after one dash for a run of one-letter flags, and name only the first.
            result.append(f"--{argument.text.lstrip('-')}" if len(name) > 1 else argument.text)
    if any(map(switches.get, HELP_SWITCHES)) or any(map(settings.get, HELP_SETTINGS)):
        return Line(["--help"], {})
    if switches.get("version"):
        return Line(["--version"], {})
    on = [options[name.replace("_", "-")][0] for name in sorted(off_unless_given) if switches.get(name)]
    glog = {name: str(int(value)) for name, value in switches.items() if name in GLOG_SWITCHES}
    return Line([*on, *result], glog | {name: value for name, value in settings.items() if name in GLOG_SETTINGS})


def _underscored(argument: Argument) -> str:
    """A flag with underscores between the words of its name."""
    _, equals, value = argument.text.partition("=")
    return f"-{argument.name.replace('-', '_')}{equals}{value}" if argument.name else argument.text
