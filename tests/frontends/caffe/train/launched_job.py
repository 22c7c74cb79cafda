"""A pycaffe script for an MPI launcher, which hands the uid to its ranks."""

from mpi4py import MPI
from pycaffe_job import work

import caffe

world = MPI.COMM_WORLD
uid = world.bcast(caffe.NCCL.new_uid() if world.rank == 0 else None)
work(uid, world.rank, world.size, "")
