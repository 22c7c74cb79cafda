"""Checks a solver's definition, and finds the nets that it names."""

import math
import os
from pathlib import Path

from isobrew.errors import require
from isobrew.frontends.caffe.definitions import net_from_message, read_net
from isobrew.frontends.caffe.fork_choice import stated_fork
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.text import Definition, read_text
from isobrew.identify import Kind
from isobrew.limits import MAX_COUNT, within

from .layer_rates import check_layer_rates
from .methods import check_method
from .policies import check_other_policies, check_policy

TRAIN_NET_FIELDS = ("net", "net_param", "train_net", "train_net_param")
LEAST = {"iter_size": 1, "average_loss": 1, "max_iter": 0, "display": 0, "snapshot": 0, "test_interval": 0}
FINITE = (
    *("base_lr", "momentum", "weight_decay", "gamma", "power", "delta", "rampup_lr", "warmup_start_lr", "min_lr"),
    *("max_momentum", "momentum_power", "max_weight_decay", "weight_decay_power", "larc_eta", "local_gw_ratio"),
)


def check_settings(param: Message) -> None:
    check_method(param)
    check_policy(param)
    check_other_policies(param)
    check_layer_rates(param)
    for field, least in LEAST.items():
        require(getattr(param, field) >= least, f"{field} must be at least {least}")
    for field in "iter_size", "average_loss":
        within(getattr(param, field), MAX_COUNT, field)
    within(max(param.test_iter, default=0), MAX_COUNT, "test_iter")
    for field in FINITE:
        require(math.isfinite(getattr(param, field)), f"{field} must be a finite number")
    require(all(map(math.isfinite, param.stagelr)), "stagelr must be a finite number")
    if param.weight_decay or param.max_weight_decay:
        kind = param.regularization_type
        require(kind in ("L1", "L2", "WD"), f'unknown regularization_type "{kind}": use L1 or L2, or NVCaffe\'s WD')
        require(kind != "WD" or param.type == "SGD", 'only the SGD solver has the regularization_type "WD"')
    given = sum(param.HasField(field) for field in TRAIN_NET_FIELDS)
    require(given == 1, f"it needs exactly one of {', '.join(TRAIN_NET_FIELDS)}, but has {given}")

    named, tests = len(param.test_net) + len(param.test_net_param), len(param.test_iter)
    has_generic_net = param.HasField("net") or param.HasField("net_param")
    require(
        tests >= named if has_generic_net else tests == named,
        f"give test_iter once for each test net: there are {named} test net(s) and {tests} test_iter",
    )
    require(len(param.test_state) in (0, tests), "give test_state once for each test_iter, or never")
    require(min(param.test_iter, default=0) >= 0, "test_iter must be at least 0")
    require(not tests or param.test_interval, "test nets need a test_interval above 0")


def _state(phase: int, definition: Definition, override: Message) -> Message:
    state = pb.NetState(phase=phase)
    state.MergeFrom(definition.net.state)
    state.MergeFrom(override)
    return state


def net_definitions(param: Message, path: str) -> list[tuple[Definition, Message]]:
    """The train net, then the test nets, each with its NetState."""
    field = next(field for field in TRAIN_NET_FIELDS if param.HasField(field))
    given = getattr(param, field)
    fork = stated_fork(read_text(path, Kind.SOLVER), path) if os.path.isfile(path) else ""
    train = read_net(given, fork=fork) if isinstance(given, str) else net_from_message(given, path, fork)
    fork = fork or train.fork  # a test net often lacks the layers that showed it
    tests = [net_from_message(net, path, fork) for net in param.test_net_param]
    tests += [read_net(name, fork=fork) for name in param.test_net]
    tests += [train] * (len(param.test_iter) - len(tests))
    overrides = param.test_state or [pb.NetState()] * len(tests)
    return [
        (train, _state(pb.TRAIN, train, param.train_state)),
        *((test, _state(pb.TEST, test, override)) for test, override in zip(tests, overrides, strict=True)),
    ]


def net_headings(param: Message) -> list[tuple[str, str]]:
    """For each of those nets, the log's line that says where it comes from, and that line's origin."""
    field = next(field for field in TRAIN_NET_FIELDS if param.HasField(field))
    given = getattr(param, field)
    train = f"from {field} file: {given}" if isinstance(given, str) else f"specified in {field}."
    tests = ["test_net_param"] * len(param.test_net_param) + [f"test_net file: {name}" for name in param.test_net]
    tests += [f"net file: {given}" if field == "net" else field] * (len(param.test_iter) - len(tests))
    return [
        (f"Creating training net {train}", "solver.cpp:87"),
        *((f"Creating test net (#{k}) specified by {test}", "solver.cpp:172") for k, test in enumerate(tests)),
    ]


def snapshot_prefix(param: Message, path: str) -> str:
    """With no prefix, or a folder as the prefix, snapshots are named after the solver's file."""
    prefix: str = param.snapshot_prefix
    if not prefix:
        return os.path.splitext(path)[0]
    return os.path.join(prefix, Path(path).stem) if prefix.endswith(("/", os.sep)) or os.path.isdir(prefix) else prefix
