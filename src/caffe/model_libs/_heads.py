"""The layers that predict boxes from a backbone's feature maps."""

# ruff: noqa: B006  (the defaults are the fork's, and are never changed)

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from caffe.net_spec import NetSpec, Top
from isobrew.errors import require

from ._blocks import ConvBNLayer, L, ResBody, Settings, batch_norm_settings, constant, listed, top_of

PER_MAP = ("normalizations", "min_sizes", "max_sizes", "aspect_ratios", "steps", "inter_layer_depth")


class _Head:
    """What the two functions below share. `given` holds their arguments, by name."""

    def __init__(self, given: Settings) -> None:
        self._given, self._net = given, given["net"]
        self._parts: dict[str, list[Top]] = defaultdict(list)
        require(given["num_classes"] and given["num_classes"] > 0, "num_classes must be given and positive")
        top_of(self._net, given["data_layer"])
        maps = len(given["from_layers"])
        for key in PER_MAP:
            if given[key] or key == "min_sizes":
                require(len(given[key]) == maps, f"{key} has {len(given[key])} entries for {maps} from_layers")

    def entry(self, key: str, index: int, absent: Any) -> Any:
        return self._given[key][index] if self._given[key] else absent

    def normalized(self, source: str, index: int) -> str:
        if (scale := self.entry("normalizations", index, -1)) == -1:
            return source
        self._net[f"{source}_norm"] = L.Normalize(
            top_of(self._net, source), scale_filler=constant(scale), across_spatial=False, channel_shared=False
        )
        return f"{source}_norm"

    def convolve(self, source: str, name: str, use_relu: bool, channels: int, kernel_size: Any, pad: Any) -> None:
        given = self._given
        more = {"lr_mult": given["lr_mult"]} | given["bn_param"]
        ConvBNLayer(self._net, source, name, given["use_batchnorm"], use_relu, channels, kernel_size, pad, 1, **more)

    def _boxes(self, index: int) -> list[list[float]]:
        least, most, ratios = (
            listed(self.entry(key, index, [])) for key in ("min_sizes", "max_sizes", "aspect_ratios")
        )
        require(len(most) in (0, len(least)), f"max_sizes[{index}] and min_sizes[{index}] differ in length")
        return [least, most, ratios]

    def predict(self, source: str, index: int, kind: str, per_prior: int) -> None:
        least, most, ratios = self._boxes(index)
        priors = len(most) + len(least) * (1 + len(ratios) * (2 if self._given["flip"] else 1))
        net, name = self._net, f"{source}_mbox_{kind}{self._given.get(f'{kind}_postfix', '')}"
        self.convolve(source, name, False, priors * per_prior, self._given["kernel_size"], self._given["pad"])
        net[f"{name}_perm"] = L.Permute(net[name], order=[0, 2, 3, 1])
        net[f"{name}_flat"] = L.Flatten(net[f"{name}_perm"], axis=1)
        self._parts[kind].append(net[f"{name}_flat"])

    def detect(self, source: str, index: int, classes: int) -> None:
        self.predict(source, index, "loc", 4 if self._given["share_location"] else 4 * classes)
        self.predict(source, index, "conf", classes)

    def place_priors(self, source: str, index: int) -> None:
        net, given, (least, most, ratios) = self._net, self._given, self._boxes(index)
        settings = {"clip": given["clip"], "variance": given["prior_variance"], "offset": given["offset"]}
        settings |= {"aspect_ratio": ratios, "flip": given["flip"]} if ratios else {}
        if step := self.entry("steps", index, 0):
            settings["step"] = step
        if (height := given["img_height"]) and (width := given["img_width"]):
            settings |= {"img_size": height} if height == width else {"img_h": height, "img_w": width}
        priors = L.PriorBox(net[source], net[given["data_layer"]], min_size=least, max_size=most, **settings)
        net[f"{source}_mbox_priorbox"] = priors
        self._parts["priorbox"].append(priors)

    def join(self, prefix: str) -> list[Top]:
        """Concatenates each kind of top that has been added since the last call."""
        parts, self._parts = self._parts, defaultdict(list)
        for kind, tops in parts.items():
            self._net[f"{prefix}_{kind}"] = L.Concat(*tops, axis=2 if kind == "priorbox" else 1)
        return [self._net[f"{prefix}_{kind}"] for kind in parts]


def CreateMultiBoxHead(
    net: NetSpec, data_layer: str = "data", num_classes: Any = [], from_layers: Sequence[str] = [],
    use_objectness: bool = False, normalizations: Sequence[float] = [], use_batchnorm: bool = True, lr_mult: float = 1,
    use_scale: bool = True, min_sizes: Sequence[Any] = [], max_sizes: Sequence[Any] = [],
    prior_variance: Sequence[float] = [0.1], aspect_ratios: Sequence[Any] = [], steps: Sequence[float] = [],
    img_height: int = 0, img_width: int = 0, share_location: bool = True, flip: bool = True, clip: bool = True,
    offset: float = 0.5, inter_layer_depth: Sequence[int] = [], kernel_size: Any = 1, pad: Any = 0,
    conf_postfix: str = "", loc_postfix: str = "", **bn_param: Any,
) -> list[Top]:  # fmt: skip
    """SSD's head: the tops mbox_loc, mbox_conf, mbox_priorbox and, if asked, mbox_objectness.

    The lists have an entry for each of `from_layers`. As in SSD, `use_scale` has no effect. RefineDet's `prefix`
    takes the place of "mbox" in those four names.
    """
    head = _Head(dict(locals()))
    for index, name in enumerate(from_layers):
        source = head.normalized(name, index)
        if (depth := head.entry("inter_layer_depth", index, 0)) > 0:
            head.convolve(source, f"{source}_inter", True, depth, 3, 1)
            source += "_inter"
        head.detect(source, index, num_classes)
        head.place_priors(source, index)
        if use_objectness:
            head.predict(source, index, "objectness", 2)
    return head.join(bn_param.get("prefix", "mbox"))


def CreateRefineDetHead(
    net: NetSpec, data_layer: str = "data", num_classes: Any = [], from_layers: Sequence[str] = [],
    from_layers2: Sequence[str] = [], normalizations: Sequence[float] = [], use_batchnorm: bool = True,
    lr_mult: float = 1, min_sizes: Sequence[Any] = [], max_sizes: Sequence[Any] = [],
    prior_variance: Sequence[float] = [0.1], aspect_ratios: Sequence[Any] = [], steps: Sequence[float] = [],
    img_height: int = 0, img_width: int = 0, share_location: bool = True, flip: bool = True, clip: bool = True,
    offset: float = 0.5, inter_layer_depth: Sequence[int] = [], kernel_size: Any = 1, pad: Any = 0,
    conf_postfix: str = "", loc_postfix: str = "", **bn_param: Any,
) -> list[Top]:  # fmt: skip
    """RefineDet's head: arm_loc, arm_conf and arm_priorbox from `from_layers`, then odm_loc and odm_conf.

    It also gives the net's BatchNorm and Scale layers RefineDet's settings, where they have SSD's defaults.
    """
    head, tops = _Head(dict(locals())), []
    require(len(from_layers2) == len(from_layers), "from_layers2 and from_layers differ in length")
    for stage, names, classes in ("arm", from_layers, 2), ("odm", from_layers2, num_classes):
        for index, name in enumerate(names):
            source = head.normalized(name, index)
            if head.entry("inter_layer_depth", index, 0) > 0:
                ResBody(net, source, f"{source}_inter", 256, 256, 1024, 1, True)
                source = f"res{source}_inter"
            head.detect(source, index, classes)
            if stage == "arm":
                head.place_priors(source, index)
        tops += head.join(stage)
    _normalize_as_refinedet(net)
    return tops


def _normalize_as_refinedet(net: NetSpec) -> None:
    """RefineDet's ConvBNLayer leaves eps at 1e-5 where SSD's has 1e-3, and only this head shows whose script it is."""
    functions, defaults = [top.fn for top in net.tops.values() if isinstance(top, Top)], batch_norm_settings({})
    normals = {each for each in functions if each.type_name == "BatchNorm" and each.params == defaults}
    for each in functions:
        if each in normals:
            each.params = {}
        elif each.type_name == "Scale" and each.inputs[0].fn in normals:
            each.params = {"bias_term": True}
