"""Has PoCL build a kernel in less than half the time. The tests build hundreds, and run most of them once.

Half of a build goes into parsing opencl-c.h, so the few built-in functions that kernels call are declared instead.
Most of the rest goes into optimising, which is left to the tests of the code generator and to `--slow`.
`--thorough` builds as the product does.
"""

import contextlib
import warnings

from isobrew.errors import DeviceError

try:
    from isobrew.devices.gpu import opencl
except ImportError:
    opencl = None

REALS = ["float", "double"]
INTEGERS = ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong"]
# All of a function's scalar overloads, so that a call resolves, or is ambiguous, as it would be with the header.
BUILT_INS = [
    "__attribute__((const)) size_t get_local_id(uint)",
    "__attribute__((const)) size_t get_group_id(uint)",
    "__attribute__((convergent)) void barrier(cl_mem_fence_flags)",
    "float vload_half(size_t, const half*)",
    *(f"void vstore_half_rte({t}, size_t, half*)" for t in REALS),
    *(f"__attribute__((const)) {t} fma({t}, {t}, {t})" for t in REALS),
    *(f"__attribute__((const)) {t} {name}({t})" for t in REALS for name in ("sqrt", "fabs")),
    *(f"__attribute__((const)) {t} {name}({t}, {t})" for t in INTEGERS + REALS for name in ("min", "max")),
    *(f"__attribute__((const)) {t} mul_hi({t}, {t})" for t in INTEGERS),
]
PRELUDE = "".join(f"__attribute__((overloadable)) {declaration};\n" for declaration in BUILT_INS)


def install(monkeypatch, optimizes):
    if opencl is None:
        return
    build = opencl.OpenClDevice.build

    def build_quickly(device, source):
        if "Portable Computing Language" in device.description:
            is_contraction = "#define BM " in source  # which would lose more in running than it gains
            options = ["-D_OPENCL_H_"] + ([] if optimizes or is_contraction else ["-cl-opt-disable"])
            # A kernel may call another function, and another release of PoCL may have other headers.
            with contextlib.suppress(DeviceError), device._driver():
                return opencl.cl.Program(device._context, PRELUDE + source).build(opencl.OPTIONS + options)
            warnings.warn("a kernel needs opencl-c.h, so BUILT_INS may lack a function", stacklevel=1)
        return build(device, source)

    monkeypatch.setattr(opencl.OpenClDevice, "build", build_quickly)
