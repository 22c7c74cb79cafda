"""Caffe's solver rank and solver count, which hold for the whole process."""

from dataclasses import dataclass


@dataclass
class Worker:
    rank: int = 0
    count: int = 1
    is_count_set: bool = False  # by a script, even if to 1


WORKER = Worker()
