"""`upgrade_net_proto_binary`: Caffe's tool for bringing a caffemodel up to date."""

import click
from google.protobuf.message import DecodeError

from isobrew.files import read_bytes
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.definitions import net_from_message
from isobrew.frontends.caffe.formats import wire
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.identify import Kind, identify, unreadable


@click.command("upgrade_net_proto_binary")
@click.argument("old")
@click.argument("new")
def command(old: str, new: str) -> None:
    """Rewrite a caffemodel in the current form."""
    log.configure()
    content = read_bytes(old)
    try:
        net = pb.NetParameter.FromString(content)
        if not net.layer and not net.layers:
            raise DecodeError("not a net")
    except DecodeError:
        raise unreadable(old, identify(content), Kind.WEIGHTS) from None
    wire.write_message(new, [net_from_message(net, old).net.SerializeToString()])
    log.log(f"Wrote upgraded NetParameter binary proto to {new}", "upgrade_net_proto_binary.cpp:48")
