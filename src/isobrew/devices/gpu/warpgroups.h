// Hopper's wgmma, with which four warps multiply 64 rows by STEP columns by 16 depths, straight from shared memory.

// Where a factor starts, and how it lies: in lines of `bytes`, permuted as `block_contraction.h` has them, and if
// the lines run across the depth, in panels of 64 rows or columns.
INLINE uint64 described(unsigned start, int bytes, int panel_bytes) {
  const unsigned swizzle = bytes == 128 ? 1 : bytes == 64 ? 2 : 3;
  return (uint64)(swizzle << 30 | 8 * bytes / 16) << 32 | (start + (panel_bytes / 16 << 16));
}

// wgmma reads by another path than the copies wrote by.
INLINE void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
// The sums pass through empty statements, or the compiler might read them before the wait.
INLINE void await_products(float* c) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  UNROLL for (int i = 0; i < STEP / 2; i++) asm volatile("" : "+f"(c[i])::"memory");
}

// Starts c = a b, or c += a b. Warp w has rows 16 w on, as `multiply` leaves them for each eight columns in turn.
template <bool ADDS> INLINE void start_product(float* c, uint64 a, uint64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n${step}k16.f32.f16.f16 $operands;"
               : $sums : "l"(a), "l"(b), "n"((int)ADDS), "n"(LEFT_ACROSS), "n"(RIGHT_ACROSS) : "memory");
}
