"""Nodes and scalar expressions as text, in index notation. The same program always gives the same text."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .nodes import Assembly, Contraction, LateLiteral, Literal, Loop, Reshape, Scatter, values_written
from .rows import Rows
from .scalar import Scalar, constant, ordered
from .scan import Scan
from .tensor import INTEGERS, Node, Shape, Tensor, Value
from .types import FLOAT32, KINDS

MAX_INLINE = 72  # characters; a longer subexpression gets a name and a line of its own
MAX_LITERAL = 8  # elements that are shown
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_INFIX = _ARITHMETIC | {"lt": "<", "le": "<=", "eq": "==", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
Note = Callable[[Value], str]  # what a pass has decided about a value
Indices = Sequence[str | None]  # each axis's variable; an axis of extent 1 has none


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def constant_text(node: Scalar) -> str:
    with np.errstate(over="ignore"):
        return str(np.float32(node.detail) if node.kind == "float" else node.detail)


def affine_text(start: int, terms: Iterable[tuple[int, str | None]]) -> str:
    """The sum of each (factor, variable) and `start`, such as `2*i0 + k0 - 1`."""
    parts = [name if factor == 1 else f"{factor}*{name}" for factor, name in terms if factor and name]
    return " + ".join([*parts, str(start)] if start or not parts else parts).replace("+ -", "- ").replace(" 1*", " ")


def index_names(letter: str, shape: Sequence[int]) -> Indices:
    numbers = itertools.count()
    return [None if extent == 1 else f"{letter}{next(numbers)}" for extent in shape]


def ranges_text(word: str, shape: Sequence[int], names: Indices) -> str:
    ranges = ", ".join(f"{name}<{extent}" for name, extent in zip(names, shape, strict=True) if name)
    return f" {word} {ranges}" if ranges else ""


class Formulas:
    """Writes the body of one loop. A subexpression that is used twice is written once, as `t0`, `t1` and so on."""

    def __init__(self, load: Callable[..., str]) -> None:
        """`load(operand)` gives the text of an operand's element, and `load(operand, index)` that of a lookup."""
        self.lines: list[str] = []
        self._load, self._temporaries = load, itertools.count()

    def fold(self, states: Sequence[tuple[int, Scalar, Scalar]]) -> None:
        """Takes each state's number, initial value and step."""
        steps = self.texts([step for _, _, step in states])
        for (number, initial, _), step in zip(states, steps, strict=True):
            self.lines.append(f"s{number} = {step}, from {constant_text(initial)}")

    def repeat_while(self, conditions: Sequence[Scalar]) -> None:
        texts = self.texts(conditions)
        self.lines += [f"while {text}" for text in texts]

    def store(self, targets: Iterable[str], results: Sequence[Scalar]) -> None:
        texts = self.texts(results)
        self.lines += [f"{target} = {text}" for target, text in zip(targets, texts, strict=True)]

    def texts(self, roots: Sequence[Scalar]) -> list[str]:
        nodes = ordered(roots)
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        texts: dict[Scalar, str] = {}
        named: set[Scalar] = set()
        for node in nodes:
            args = [
                f"({texts[arg]})" if arg not in named and self._needs_brackets(node, side) else texts[arg]
                for side, arg in enumerate(node.args)
            ]
            texts[node] = self._operation(node, args)
            is_long = len(texts[node]) > MAX_INLINE and node not in roots
            if is_long or (uses[node] > 1 and node.op not in ("const", "state")):
                name = f"t{next(self._temporaries)}"
                self.lines.append(f"{name} = {texts[node]}")
                texts[node] = name
                named.add(node)
        return [texts[root] for root in roots]

    @staticmethod
    def _needs_brackets(node: Scalar, side: int) -> bool:
        """The order of rounding must show, so `a + (b + c)` keeps its brackets."""
        inner = node.args[side].op
        if inner not in _INFIX or node.op not in (*_INFIX, "neg"):
            return False
        if node.op in ("add", "sub"):
            return inner not in (_ARITHMETIC if side == 0 else ("mul", "div"))
        return not (node.op in ("lt", "le", "eq") and inner in _ARITHMETIC)

    def _operation(self, node: Scalar, args: list[str]) -> str:
        if node.op == "const":
            return constant_text(node)
        if node.op == "state":
            return f"s{node.detail}"
        if node.op in ("load", "lookup"):
            return self._load(node.detail, *args)
        if node.op in _INFIX:
            return f" {_INFIX[node.op]} ".join(args)
        return f"-{args[0]}" if node.op == "neg" else f"{node.op}({', '.join(args)})"


class Printer:
    """Numbers values from 0 as it meets them, so one printer gives a value the same name after every pass."""

    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}
        self.is_packed = False  # whether the right factors of contractions have been laid out in panels

    def name(self, value: Value) -> str:
        return f"v{self._numbers.setdefault(value, len(self._numbers))}"

    def declared(self, value: Value, note: Note | None = None) -> str:
        typed = shape_text(value.shape) + f" {value.dtype}" * (value.dtype != FLOAT32)
        return f"{self.name(value)}: {typed}{note(value) if note else ''}"

    def element(
        self, tensor: Tensor, names: Indices, lookup: tuple[int, str] | None = None, store: bool = False
    ) -> str:
        """`lookup` is an axis of the value, and the index along it that comes from data."""
        terms = list(zip(tensor.axis_steps, names, strict=False))
        indices = [
            affine_text(start, [(step, name) for (along, step), name in terms if along == axis])
            for axis, start in enumerate(tensor.origin)
        ]
        if tensor.value is INTEGERS:
            return f"int({indices[0]})"
        if lookup:
            indices[lookup[0]] = lookup[1]
        outside = "skip" if store else constant_text(constant(tensor.fill, KINDS[tensor.dtype]))
        fill = f" else {outside}" if lookup or tensor.out_of_bounds_axes() else ""
        return f"{self.name(tensor.value)}[{', '.join(indices)}{fill}]"

    def view(self, tensor: Tensor) -> str:
        if tensor.is_whole:
            return self.name(tensor.value)
        names = index_names("i", tensor.shape)
        return self.element(tensor, names) + ranges_text("for", tensor.shape, names)

    def node(self, node: Node, note: Note | None = None) -> list[str]:
        head = ", ".join(self.declared(value, note) for value in values_written(node))
        if isinstance(node, Loop):
            kind, body = self._loop(node)
        elif isinstance(node, Assembly):
            kind, body = "assemble", [self._piece(*pair) for pair in zip(node.targets, node.pieces, strict=True)]
        elif isinstance(node, Reshape):
            kind, body = f"reshape {self.view(node.source)}", []
        elif isinstance(node, Scan):
            kind, body = f"scan for t<{node.count}", self.scan_inputs(node)
            body += [*(line for inner in node.body for line in self.node(inner, note)), *self.scan_results(node)]
        elif isinstance(node, LateLiteral):
            kind, body = f"literal of the sizes {', '.join(map(str, node.sizes))}", []
        else:
            assert isinstance(node, Literal)
            shown = [*map(str, node.array.flat[:MAX_LITERAL]), *["..."] * (node.array.size > MAX_LITERAL)]
            kind, body = f"literal {', '.join(shown)}", []
        return [f"{head} = {kind}", *(f"  {line}" for line in body)]

    def scan_inputs(self, scan: Scan) -> list[str]:
        states = zip(scan.states, scan.targets, scan.initial, strict=True)
        lines = [
            f"{self.declared(v)} = {self.view(history)}[t], from {self.view(first)}" for v, history, first in states
        ]
        for value, sequence in zip(scan.elements, scan.sequences, strict=True):
            names = index_names("i", value.shape)
            element = self.element(sequence, ["t", *names]) + ranges_text("for", value.shape, names)
            lines.append(f"{self.declared(value)} = {element}")
        return lines

    def scan_results(self, scan: Scan) -> list[str]:
        pairs = zip(scan.targets, scan.results, strict=True)
        return [f"{self.view(history)}[t + 1] = {self.view(result)}" for history, result in pairs]

    def _piece(self, target: Tensor, piece: Tensor) -> str:
        names = index_names("i", piece.shape)
        stored = self.element(target, names, store=True)
        return f"{stored} = {self.element(piece, names)}{ranges_text('for', piece.shape, names)}"

    def _loop(self, loop: Loop) -> tuple[str, list[str]]:
        outer, inner = index_names("i", loop.shape), index_names("k", loop.depth)
        names = [*outer, *inner]

        def load(operand: int, index: str | None = None) -> str:
            return self.element(loop.operands[operand], names, (loop.lookups[operand], index) if index else None)

        kind, body = "rows" if isinstance(loop, Rows) else "fold" if loop.steps else "map", Formulas(load)
        if isinstance(loop, Scatter):
            body.repeat_while(loop.steps[2:3])
            kind, (index, update) = "scatter", body.texts(loop.steps[:2])
            body.lines.append(f"{self.element(loop.targets[0], names, (loop.axis, index), store=True)} += {update}")
            body.fold([(i, constant(0, loop.steps[i].kind), loop.steps[i]) for i in loop.live_states()[3:]])
        else:
            if isinstance(loop, Contraction):
                right = self.element(loop.right, outer[: loop.groups] if self.is_packed else names)
                right = f"panels({right})" if self.is_packed else right
                kind, body.lines = "contract", [f"s0 = sum({self.element(loop.left, names)} * {right})"]
                if loop.blocks:
                    body.lines[0] += f" by blocks, each times {self.element(loop.blocks.units, names)}"
            body.fold([(i, constant(loop.initial[i], loop.steps[i].kind), loop.steps[i]) for i in loop.live_states()])
            body.store([self.element(target, names, store=True) for target in loop.targets], loop.results)
        return kind + ranges_text("for", loop.shape, outer) + ranges_text("over", loop.depth, inner), body.lines
