// The steps of an integer contraction. Its words and sums travel as the bits of floats, which are only ever moved.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 610
__device__ __forceinline__ unsigned add_products(int left, int right, unsigned total) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(left), "r"(right));
  return total;
}
#else
#define BYTE_PRODUCT(left, right, at) (unsigned)((((left) >> (at)) & 255) * (((((right) >> (at)) & 255) ^ 128) - 128))
#define add_products(left, right, total) \
  (BYTE_PRODUCT(left, right, 0) + BYTE_PRODUCT(left, right, 8) + BYTE_PRODUCT(left, right, 16) + \
   BYTE_PRODUCT(left, right, 24) + (total))
#endif
#define MULTIPLY_ADD(a, b, total) FROM_BITS((int)add_products(BITS(a), BITS(b), (unsigned)BITS(total)))
#define ADD(a, b) FROM_BITS((int)((unsigned)BITS(a) + (unsigned)BITS(b)))
