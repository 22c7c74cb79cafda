"""A multi-GPU script as people write them for pycaffe. Its argument names a way to go wrong, or another twist."""

import multiprocessing
import os
import sys

import caffe
from isobrew.frontends.caffe.net.weights import weights_digest


def work(uid, rank, count, twist):
    caffe.set_mode_gpu()
    caffe.set_device(0)
    caffe.set_solver_count(count)
    caffe.set_solver_rank(rank)
    caffe.set_multiprocess(True)
    if twist == "arithmetic" and rank:
        os.environ["ISOBREW_ARITHMETIC"] = "direct"
    if twist == "sockets":
        vars(os).pop("memfd_create", None)
    solver = caffe.SGDSolver("solver.prototxt")
    if rank:
        next(iter(solver.net.params.values()))[0].data[...] = 0
    nccl = caffe.NCCL(solver, uid)
    if twist != "no bcast":
        nccl.bcast()
    solver.add_callback(nccl)
    if solver.param.layer_wise_reduce:
        solver.net.after_backward(nccl)
    if twist == "timed" and rank == 0:  # which makes this worker alone run a layer at a time
        solver.net.after_backward(lambda layer: None)
        solver.add_callback(lambda: None, lambda: caffe.log(f"gradients of iteration {solver.iter}"))
    held = [blobs[0].diff for blobs in solver.net.params.values()]
    solver.step(1)
    if twist == "dies" and rank == 1:
        os._exit(9)
    if twist == "moves" and rank == 1:
        os.environ["ISOBREW_DEVICE"] = "opencl"
    if rank == 0:
        solver.snapshot()
    solver.step(solver.param.max_iter - 1)
    digest = weights_digest(solver.net._isobrew_net)
    print(f"worker {caffe.solver_rank()} of {caffe.solver_count()}: {digest}, {held[0].sum()}\n", end="")  # one write


def main(twist="", work=work):
    uid = caffe.NCCL.new_uid()
    workers = [multiprocessing.Process(target=work, args=(uid, rank, 2, twist)) for rank in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main(*sys.argv[1:])
