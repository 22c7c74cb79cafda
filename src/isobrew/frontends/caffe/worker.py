"""Caffe's solver rank and solver count, which hold for the whole process."""

from dataclasses import dataclass


@dataclass
class Worker:
    rank: int = 0
    count: int = 1


WORKER = Worker()
