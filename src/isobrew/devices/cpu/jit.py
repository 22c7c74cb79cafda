"""Compiles IR through the disk cache and loads it into this process."""

import functools
import hashlib
import os
import threading

import llvmlite
import llvmlite.binding as llvm

from isobrew.devices.cache import cached

from .builder import ENTRY_POINT
from .isa import InstructionSet

_lock = threading.RLock()
_addresses: dict[str, int] = {}
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a compilation
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def target_machine(isa: InstructionSet) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(isa.triple).create_target_machine(
        cpu=isa.cpu, features=isa.features, opt=2, jit=True
    )


@functools.cache
def _engine(isa: InstructionSet) -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(isa))


def optimized(text: str, isa: InstructionSet) -> llvm.ModuleRef:
    """The kernels come vectorised and unrolled, so a few passes do all there is to do, and quickly."""
    machine, module = target_machine(isa), llvm.parse_assembly(text)
    module.triple, module.data_layout = isa.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.loop_interleaving = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    for function in module.functions:  # the passes over a whole module take a third longer, for the same loops
        if not function.is_declaration:
            builder.getFunctionPassManager().run(function, builder)
    return module


def address_of(text: str, isa: InstructionSet) -> int:
    """The address of the one function in the text, which stays valid for the life of the process."""
    description = f"{llvmlite.__version__} {isa}\n{text}"
    name = "isobrew_" + hashlib.sha256(description.encode()).hexdigest()[:24]
    with _lock:
        if name not in _addresses:
            code = cached(
                description, lambda: target_machine(isa).emit_object(optimized(text.replace(ENTRY_POINT, name), isa))
            )
            engine = _engine(isa)
            if not engine.get_function_address(name):  # an interrupted call may have loaded it
                engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[name] = engine.get_function_address(name)
        return _addresses[name]
