"""Reductions that stay whole, so that the planner can make one kernel of a softmax or a normalization."""

from dataclasses import dataclass

from .nodes import Loop
from .scalar import Scalar

LANES = 16  # folds that share a block of the fixed tree
BLOCK = 1024  # terms in a block of the fixed tree
MAX_LENGTH = LANES * BLOCK  # up to here, the fixed tree combines the blocks' results in order


@dataclass(eq=False, kw_only=True)
class Rows(Loop):
    """For each position in `shape`: reduce the one axis of `depth` to each state in turn, then map that axis.

    Each state follows the fixed tree. Its step may read the finished states before it, and its entry in `merges`
    combines two partial results, which are states 0 and 1. Operands and targets span `shape` and `depth`, and lie
    inside their values. A target with one number for each row repeats along the last axis.
    """

    merges: tuple[Scalar, ...] = ()
