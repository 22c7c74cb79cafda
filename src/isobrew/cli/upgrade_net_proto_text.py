"""`upgrade_net_proto_text`: Caffe's tool for bringing a net's definition up to date."""

import click

from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.definitions import read_net

from .tools import write_prototxt


@click.command("upgrade_net_proto_text")
@click.argument("old")
@click.argument("new")
def command(old: str, new: str) -> None:
    """Rewrite a net's prototxt in the current form."""
    log.configure()
    write_prototxt(new, read_net(old).net)
    log.log(f"Wrote upgraded NetParameter text proto to {new}", "upgrade_net_proto_text.cpp:49")
