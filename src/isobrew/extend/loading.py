"""Imports the plugins that are installed. Nothing that a model file says has a part in it."""

import warnings

from isobrew.errors import ModelWarning
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES

GROUP = "isobrew.plugins"


def load_plugins() -> None:
    """Imports each module that an entry point of the group `isobrew.plugins` names, in the order of their names.

    One that fails adds nothing, and draws a ModelWarning: it should not stop the nets that do without it.
    """
    from importlib.metadata import entry_points

    for point in sorted(entry_points(group=GROUP), key=lambda point: (point.name, point.value)):
        before = dict(LAYER_TYPES)
        plugin = f'the plugin "{point.name}" ({point.value}{f", installed by {point.dist.name}" if point.dist else ""})'
        try:
            point.load()
        except (Exception, SystemExit) as error:
            LAYER_TYPES.clear()
            LAYER_TYPES.update(before)
            warnings.warn(f"{plugin} is left out: {type(error).__name__}: {error}", ModelWarning, stacklevel=2)
        for name, old in before.items():
            if old.added_by and LAYER_TYPES[name] is not old:
                warnings.warn(
                    f'{plugin} replaces the layer type "{name}" of {old.added_by}', ModelWarning, stacklevel=2
                )
