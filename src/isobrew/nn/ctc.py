"""Connectionist temporal classification: the loss of a label sequence over all its alignments, and its gradient.

An alignment walks through the states blank, label 1, blank, label 2, ..., blank. Probabilities are logarithms.
"""

import math
from typing import NamedTuple

from isobrew.ir import primitives
from isobrew.ir.functions import exp, log
from isobrew.ir.primitives import concatenate, coordinate, gather, integers, pad, reshape, scatter_add
from isobrew.ir.reduction import largest, sum_of
from isobrew.ir.scalar import Scalar, maximum, select, to_float
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import INT32

from .sequences import lengths

NEVER = -math.inf


def _log_sum(first: Scalar, *others: Scalar) -> Scalar:
    """log(sum(exp(term)))."""
    peak = first
    for term in others:
        peak = maximum(peak, term)
    peak = select(peak.equals(NEVER), 0.0, peak)
    return peak + log(sum((exp(term - peak) for term in others), exp(first - peak)))


def _shifted(states: Tensor, by: int, fill: float = NEVER) -> Tensor:
    """State s - by at place s."""
    return pad(states, (0, 0, by), states.shape, fill)


class Alignments(NamedTuple):
    """What the gradient needs of the forward pass. The axes are time, the batch, and the states or classes."""

    scores: Tensor
    peaks: Tensor  # with `totals`, they make the scores probabilities
    totals: Tensor
    frames: Tensor
    last: Tensor  # the last state
    classes: Tensor  # of each state
    skips: Tensor  # 0 for a state that may be reached from the one two before it, and otherwise NEVER
    emitted: Tensor  # the probability of each state's class
    reached: Tensor  # that of all ways into each state, its emission included
    likelihood: Tensor  # that of the whole sequence


def _states(labels: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    """Each state's class, and the skips: a blank is needed only between equal labels."""
    shape = (1, labels.shape[0], 2 * labels.shape[1] + 1)
    state = coordinate(shape, 2)
    own = gather(reshape(labels, (1, *labels.shape)), 2, primitives.map(lambda s: s >> 1, state, dtype=INT32), -1.0)
    classes = primitives.map(lambda s, k: select((s & 1).equals(1) & (k >= 0), k, blank), state, own)
    skips = primitives.map(
        lambda k, earlier: select(k.equals(blank) | k.equals(earlier), NEVER, 0.0), classes, _shifted(classes, 2, blank)
    )
    return classes, skips


def _advance(t: Scalar, frames: Scalar, emitted: Scalar, skip: Scalar, own: Scalar, one: Scalar, two: Scalar) -> Scalar:
    return select(to_float(t) < frames, _log_sum(own, one, two + skip) + emitted, own)


def ctc_loss(scores: Tensor, labels: Tensor, frames: Tensor, blank: int) -> tuple[Tensor, Alignments]:
    """-log p(labels) for each sample, or 0 if its frames are too few for them.

    The scores (T, N, C) come before softmax. Labels are rows (N, L), and `frames` (N, 1) counts the steps in use.
    """
    peaks = largest(scores, [2])
    totals = sum_of(lambda x, peak: exp(x - peak), scores, peaks, axes=[2])
    classes, skips = _states(labels, blank)
    emitted = primitives.map(
        lambda x, peak, total: x - peak - total, gather(scores, 2, classes), peaks, primitives.map(log, totals)
    )
    frames = reshape(frames, (1, *frames.shape))
    last = primitives.map(lambda n: 2 * n, reshape(lengths(labels), frames.shape))
    now, reached = primitives.map(lambda s: select(s.equals(0), 0.0, NEVER), coordinate(classes.shape, 2)), []
    for t in range(scores.shape[0]):
        sources = now, _shifted(now, 1), _shifted(now, 2)
        now = primitives.map(_advance, integers((), (), t), frames, emitted.part(0, t, 1), skips, *sources)
        reached.append(now)
    before_last = primitives.map(lambda s: s - 1, last)
    likelihood = primitives.map(_log_sum, gather(now, 2, last), gather(now, 2, before_last, NEVER))
    found = Alignments(
        scores, peaks, totals, frames, last, classes, skips, emitted, concatenate(reached, 0), likelihood
    )
    return primitives.map(lambda p: select(p.equals(NEVER), 0.0, 0 - p), likelihood), found


def _retreat(t: Scalar, frames: Scalar, skip: Scalar, *states: Scalar) -> Scalar:
    own, one, two = (after + emitted for after, emitted in zip(states[:3], states[3:], strict=True))
    return select(to_float(t) < frames, _log_sum(own, one, two + skip), states[0])


def _remaining(found: Alignments) -> Tensor:
    """The probability of all ways from each state to the end, without its own emission."""

    def at_end(s: Scalar, last: Scalar) -> Scalar:
        return select(to_float(s).equals(last) | to_float(s + 1).equals(last), 0.0, NEVER)

    steps = [primitives.map(at_end, coordinate(found.classes.shape, 2), found.last)]
    skips, emitted = _shifted(found.skips, -2), [_shifted(found.emitted, -by) for by in range(3)]
    for t in reversed(range(1, found.scores.shape[0])):
        targets = *(_shifted(steps[-1], -by) for by in range(3)), *(each.part(0, t, 1) for each in emitted)
        steps.append(primitives.map(_retreat, integers((), (), t), found.frames, skips, *targets))
    return concatenate(steps[::-1], 0)


def ctc_gradient(found: Alignments, weight: Tensor) -> Tensor:
    """That of weight * the sum of the losses: softmax(scores), less the share of the alignments that use each class.

    Each frame's shares are divided by their own sum, which cancels most of the rounding of long sequences.
    """
    through = primitives.add(found.reached, _remaining(found))
    ways = primitives.map(lambda p, peak: exp(p - peak), through, largest(through, [2]))
    shares = primitives.map(Scalar.__truediv__, ways, sum_of(lambda p: p, ways, axes=[2]))
    used = scatter_add(shares, 2, found.classes, found.scores.shape[2])

    def element(*elements: Scalar) -> Scalar:
        x, peak, total, used, t, frames, likelihood, weight = elements
        counts = (to_float(t) < frames) & ~likelihood.equals(NEVER)
        return select(counts, (exp(x - peak) / total - used) * weight, 0.0)

    steps = coordinate(found.peaks.shape, 0)
    return primitives.map(
        element, found.scores, found.peaks, found.totals, used, steps, found.frames, found.likelihood, weight
    )
