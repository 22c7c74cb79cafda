"""Imports point down the list in docs/architecture.md and form no circle, wherever in a file they stand."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"
TABLE = re.findall(r"^\| (`(?:caffe|isobrew)\b.*?) \|", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.M)
NAMES = [name for row in TABLE for name in re.findall(r"`(.*?)`", row)]
ORDER = ["__main__", *("__init__" if name == "isobrew" else name.removeprefix("isobrew.") for name in NAMES)]


def part_of(names):
    if names[0] == "isobrew":
        return names[1] if len(names) > 1 and names[1] in ORDER else "__init__"
    return "caffe" if names[0] == "caffe" else None


def imported(path):
    package = path.relative_to(SOURCE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else ()
            yield from ([*start, *(node.module.split(".") if node.module else ()), alias.name] for alias in node.names)


@pytest.mark.parametrize("package", ["caffe", "isobrew"])
def test_imports_point_down(package):
    upward = []
    for path in (SOURCE / package).rglob("*.py"):
        own = "caffe" if package == "caffe" else path.relative_to(SOURCE).with_suffix("").parts[1]
        used = {part for names in imported(path) if (part := part_of(names))}
        upward += [f"{path.relative_to(SOURCE)}: {part}" for part in used if ORDER.index(part) < ORDER.index(own)]
    assert not upward, "\n".join(upward)


def module_of(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


def import_graph():
    """For each module, those of ours that it names. The parent packages that Python imports first do not count."""
    paths = {module_of(path): path for path in SOURCE.rglob("*.py")}

    def longest_known(names):
        return next((name for n in range(len(names), 0, -1) if (name := ".".join(names[:n])) in paths), None)

    return {module: set(map(longest_known, imported(path))) - {None, module} for module, path in paths.items()}


IMPORTS = import_graph()
BASICS = [f"isobrew.{name}" for name in ("identify", "files", "temporaries", "limits", "extras", "errors", "version")]
CAFFE = "isobrew.frontends.caffe"
CAFFE_ORDER = [
    ["train"],
    ["net"],
    ["definitions", "crop_alignment", "fork_choice"],
    ["layers"],
    ["data"],
    ["formats"],
    ["blob", "log", "worker"],
]


def is_within(module, *packages):
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def imports_from(package):
    found = [(module, used) for module in sorted(IMPORTS) if is_within(module, package) for used in IMPORTS[module]]
    assert found, f"there is no {package}"
    return found


def assert_none(imports):
    assert not imports, "\n".join(f"{module} imports {used}" for module, used in sorted(imports))


def test_there_is_no_import_circle():
    graph, circles = {module: set(used) for module, used in IMPORTS.items()}, []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            break
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            circles.append(" -> ".join(circle))
            graph[circle[0]].remove(circle[1])  # to find the next one
    assert not circles, "\n".join(circles)


@pytest.mark.parametrize(("own", "other"), [("caffe", "onnx"), ("onnx", "caffe")])
def test_the_front_ends_do_not_import_each_other(own, other):
    imports = imports_from(f"isobrew.frontends.{own}")
    assert_none([(module, used) for module, used in imports if is_within(used, f"isobrew.frontends.{other}")])


def test_imports_point_down_within_the_caffe_front_end():
    levels = {f"{CAFFE}.{part}": level for level, parts in enumerate(CAFFE_ORDER) for part in parts} | {CAFFE: -1}

    def level_of(module):
        part = ".".join(module.split(".")[:4])
        assert part in levels, f"{part} has no place in CAFFE_ORDER"
        return levels[part]

    inner = [(module, used) for module, used in imports_from(CAFFE) if is_within(used, CAFFE)]
    assert_none([(module, used) for module, used in inner if level_of(used) < level_of(module)])


def test_nn_imports_only_the_ir_and_the_basics():
    allowed = "isobrew.nn", "isobrew.ir", *BASICS
    assert_none([(module, used) for module, used in imports_from("isobrew.nn") if not is_within(used, *allowed)])


def test_no_front_end_imports_a_concrete_device():
    imports = [pair for pair in imports_from("isobrew.frontends") if pair[0] != f"{CAFFE}.train.workers.nccl"]
    assert_none([pair for pair in imports if is_within(pair[1], "isobrew.devices.cpu", "isobrew.devices.gpu")])
