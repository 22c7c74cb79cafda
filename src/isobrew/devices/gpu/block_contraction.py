"""Specialises `block_contraction.h` for a contraction over blocks."""

from isobrew.ir.extent import unsampled
from isobrew.plan.kernels import Kernel

from .source import Argument, Body, GpuDispatch, Signature, Table, defines, spec_arguments, template

THREADS = 128


def dispatch(kernel: Kernel) -> GpuDispatch:
    assert kernel.matmul and kernel.matmul.units
    left, right, depth, width, pitch, (units, words, on_right) = kernel.matmul
    signature, offsets = Signature(), {}
    arguments: list[Argument] = [f.region._replace(start=f.region.start + f.offset) for f in (left, right, units)]
    for name, kind in ("left", "const int"), ("right", "const int"), ("units", "const float"):
        signature.pointer(name, kind)
    names = "left_group", "left_rows", "left_depth", "right_group", "units_group", "units_rows", "units_depth"
    for name, axes in zip(names, (*left[2:], right.groups, *units[2:]), strict=True):
        offsets[f"{name.upper()}(i)"] = f"{name}[i]" if len(axes) > 1 else f"((i) * {name})"
        arguments.append(Table(axes) if len(axes) > 1 else axes[0][1] if axes else 0)
        if len(axes) > 1:
            signature.pointer(name, "const int")
        else:
            signature.integers(name)
    groups, rows, columns = map(unsampled, kernel.extents)
    signature.integers("groups", "rows", "columns", "depth", "pitch")
    signature.add_spec(kernel.spec)
    arguments += [groups, rows, columns, depth, pitch or width, *spec_arguments(kernel)]
    header = defines(**offsets, THREADS=THREADS, LANES=1, WORDS=words, ON_RIGHT=on_right)
    finish = Body(kernel.spec, 1, ["group", "row", "column"]).finish()
    source = signature.fill(template("block_contraction.h"), header, finish=finish)
    return GpuDispatch(source, -(-groups * rows * columns // THREADS), THREADS, arguments)
