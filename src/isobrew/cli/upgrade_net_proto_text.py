"""`upgrade_net_proto_text`: Caffe's tool for bringing a net's definition up to date."""

import click

from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.fork_choice import stated_fork
from isobrew.frontends.caffe.formats.text import read_text
from isobrew.identify import Kind

from .tools import write_prototxt


@click.command("upgrade_net_proto_text")
@click.argument("old")
@click.argument("new")
def command(old: str, new: str) -> None:
    """Rewrite a net's prototxt in the current form."""
    log.configure()
    write_prototxt(new, read_net(old).net, stated_fork(read_text(old, Kind.NET), old))
    log.log(f"Wrote upgraded NetParameter text proto to {new}", "upgrade_net_proto_text.cpp:49")
