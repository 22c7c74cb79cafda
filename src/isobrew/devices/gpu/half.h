// float16, held as its bits. `TO_FACTOR` rounds to nearest even, and may give any NaN for a NaN.
#ifdef __OPENCL_VERSION__
#define INLINE
float FROM_HALF(unsigned bits) { const ushort held = bits; return vload_half(0, (const half*)&held); }
int TO_FACTOR(float x) { ushort held; vstore_half_rte(x, 0, (half*)&held); return held; }
#define WORDS2(a, b) ((uint2)(a, b))
#else
#define INLINE __device__ __forceinline__
INLINE float FROM_HALF(unsigned bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
  return x;
}
INLINE int TO_FACTOR(float x) {
  unsigned short held;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(held) : "f"(x));
  return held;
}
#define WORDS2 make_uint2
#endif
#define STORE_HALVES(pointer, v) \
  (*(GLOBAL uint2*)(pointer) = WORDS2((v)[0] | (unsigned)(v)[1] << 16, (v)[2] | (unsigned)(v)[3] << 16))
