"""`upgrade_solver_proto_text`: Caffe's tool for bringing a solver's definition up to date."""

import click

from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.fork_choice import stated_fork
from isobrew.frontends.caffe.formats.text import read_solver, read_text
from isobrew.identify import Kind

from .tools import write_prototxt


@click.command("upgrade_solver_proto_text")
@click.argument("old")
@click.argument("new")
def command(old: str, new: str) -> None:
    """Rewrite a solver's prototxt in the current form."""
    log.configure()
    write_prototxt(new, read_solver(old), stated_fork(read_text(old, Kind.SOLVER), old))
    log.log(f"Wrote upgraded SolverParameter text proto to {new}", "upgrade_solver_proto_text.cpp:49")
