// What CUDA and OpenCL spell differently. Both are compiled with contraction off and subnormals kept.
#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#define KERNEL(threads, resident) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define GLOBAL __global
#define SHARED __local
#define IN_SHARED __local
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD ((int)get_local_id(0))
#define BLOCK ((int)get_group_id(0))
#define ZERO ((int)get_group_id(1))
#define FLOAT4(a, b, c, d) ((float4)(a, b, c, d))
#define FMA fma
#define SQRT sqrt
#define ABS fabs
#define BITS as_int
#define FROM_BITS as_float
#define MULTIPLY_HIGH(a, b) mul_hi((unsigned)(a), (unsigned)(b))
#define BITS64 as_long
#define FROM_BITS64 as_double
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef long int64;
typedef unsigned long uint64;
#else
#define KERNEL(threads, resident) extern "C" __global__ __launch_bounds__(threads, resident) void
#define GLOBAL
#define SHARED __shared__
#define IN_SHARED
#define SYNC() __syncthreads()
#define THREAD ((int)threadIdx.x)
#define BLOCK ((int)blockIdx.x)
#define ZERO ((int)blockIdx.y)
#define FLOAT4 make_float4
#define FMA __fmaf_rn
#define SQRT __fsqrt_rn
#define ABS fabsf
#define BITS __float_as_int
#define FROM_BITS __int_as_float
#define MULTIPLY_HIGH(a, b) __umulhi((unsigned)(a), (unsigned)(b))
#define BITS64 __double_as_longlong
#define FROM_BITS64 __longlong_as_double
typedef long long int64;
typedef unsigned long long uint64;
#endif

// A kernel may be started before the results of the one ahead of it are there: see overlap.py. The test, which never
// holds, keeps loads below the wait. One block always waits, so that a kernel ends after all those before it.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define AWAIT() { asm volatile("griddepcontrol.wait;" ::: "memory"); if (blockIdx.z) return; }
#define PREFETCH(pointer) asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer))
#else
#define AWAIT() {}
#endif
#define LEAVE_FROM(blocks) if (BLOCK >= (blocks)) { if (!BLOCK) AWAIT() return; }

// NVIDIA's assembler loses the sign of a zero in a choice between two constants, such as -0 and 1. This hides them.
#define OPAQUE(x) FROM_BITS(BITS(x) ^ ZERO)
#define OPAQUE64(x) FROM_BITS64(BITS64(x) ^ ZERO)
#define UNROLL _Pragma("unroll")
#define LOAD4(pointer) (*(GLOBAL const float4*)(pointer))
#define STORE4(pointer, v) (*(GLOBAL float4*)(pointer) = FLOAT4((v)[0], (v)[1], (v)[2], (v)[3]))
#define UNPACK(to, from) ((to)[0] = (from).x, (to)[1] = (from).y, (to)[2] = (from).z, (to)[3] = (from).w)
// n / d for n below 2^31, with the two numbers that `divider` gives for d.
#define DIVIDE(n, magic, shift) ((int)((MULTIPLY_HIGH(n, magic) + (unsigned)(n)) >> (shift)))
