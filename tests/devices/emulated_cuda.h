// What CUDA gives a kernel, for a C++ compiler. `emulated_cuda.cpp` has the other side.
struct Index { unsigned x, y, z; };
extern "C" {
extern Index threadIdx, blockIdx;
extern char* emulated_shared;
void __syncthreads();
void emulated_await();
void emulated_copy(unsigned to, const void* from, int size, int real);
void emulated_commit();
void emulated_wait(int left);
void emulated_load(unsigned* r, unsigned row, bool transposed);
void emulated_multiply(float* d, const unsigned* a, const unsigned* b);
void emulated_publish();
void emulated_start_product(float* d, int columns, unsigned long long a, unsigned long long b, bool adds, bool a_across,
                            bool b_across);
void emulated_await_products(int left);
float emulated_shuffle(float x, int lane);
unsigned __ballot_sync(unsigned mask, bool holds);
float emulated_widen(unsigned short bits);
unsigned short emulated_narrow(float x);
}
#ifndef EMULATOR
#define __CUDA_ARCH__ 900
#define __global__
#define __device__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))
struct __align__(16) float4 { float x, y, z, w; };
struct __align__(8) float2 { float x, y; };
struct __align__(8) uint2 { unsigned x, y; };
#define make_float4(...) float4{__VA_ARGS__}
#define make_float2(...) float2{__VA_ARGS__}
#define make_uint2(...) uint2{__VA_ARGS__}
#define __fmaf_rn __builtin_fmaf
#define __fsqrt_rn __builtin_sqrtf
#define fabsf __builtin_fabsf
#define fabs __builtin_fabs
#define sqrt __builtin_sqrt
#define __float_as_int(x) __builtin_bit_cast(int, (float)(x))
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __umulhi(a, b) (unsigned)((unsigned long long)(a) * (b) >> 32)
#define __cvta_generic_to_shared(pointer) ((const char*)(pointer) - emulated_shared)
#define __shfl_sync(mask, v, lane, width) emulated_shuffle(v, threadIdx.x % 32 / (width) * (width) + (lane))
static int min(int a, int b) { return a < b ? a : b; }

// PTX, with the operands in the order of the instruction's text.
#define griddepcontrol_wait emulated_await
#define prefetch_global_L2(pointer) (void)*(volatile const char*)(pointer)
#define mov_b32(d, a) d = a
#define mad_wide_s32(d, a, b, c) d = (const char*)(c) + (long long)(a) * (b)
#define cvt_f32_f16(d, a) d = emulated_widen(a)
#define cvt_rn_f16_f32(d, a) d = emulated_narrow(a)
#define cp_async_cg_shared_global emulated_copy
#define cp_async_ca_shared_global emulated_copy
#define cp_async_commit_group emulated_commit
#define cp_async_wait_group emulated_wait
#define fence_proxy_async_shared emulated_publish
#define wgmma_fence_sync_aligned()
#define wgmma_commit_group_sync_aligned()
#define wgmma_wait_group_sync_aligned emulated_await_products
#define LOADED(r0, r1, r2, r3, row, transposed) \
  { unsigned got[4]; emulated_load(got, row, transposed); r0 = got[0], r1 = got[1], r2 = got[2], r3 = got[3]; }
#define ldmatrix_sync_aligned_m8n8_x4_shared_b16(...) do LOADED(__VA_ARGS__, false) while (0)
#define ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(...) do LOADED(__VA_ARGS__, true) while (0)
#define mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(d0, d1, d2, d3, a0, a1, a2, a3, b0, b1, c0, c1, c2, c3) \
  { float sums[] = {c0, c1, c2, c3}; const unsigned as[] = {a0, a1, a2, a3}, bs[] = {b0, b1};                     \
    emulated_multiply(sums, as, bs); d0 = sums[0], d1 = sums[1], d2 = sums[2], d3 = sums[3]; }

template <class... A> static void call(void (*kernel)(A...), const long long* words) {
  struct InOrder { InOrder(void (*kernel)(A...), A... arguments) { kernel(arguments...); } };
  InOrder{kernel, (A)*words++...};
}
#endif
