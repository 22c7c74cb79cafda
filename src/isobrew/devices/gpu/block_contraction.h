// A contraction over blocks with plain fma: one thread for each sum.
#ifdef __OPENCL_VERSION__
float widened(int bits) { const ushort stored = bits; return vload_half(0, (const half*)&stored); }
#else
__device__ float widened(int bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits)); return x; }
#endif
KERNEL(THREADS, 1) run($parameters) {
  $pointers
  const int at = BLOCK * THREADS + THREAD, column = at % columns, row = at / columns % rows, group = at / columns / rows;
  const bool live = true;
  if (group >= groups) return;
  left += LEFT_GROUP(group) + LEFT_ROWS(row), right += RIGHT_GROUP(group) + column;
  units += UNITS_GROUP(group) + (ON_RIGHT ? column : UNITS_ROWS(row));
  float s0[1] = {0.0f};
  for (int block = 0; block < depth / WORDS; block++) {
    float sum = 0.0f;
    for (int k = block * WORDS; k < (block + 1) * WORDS; k++) {
      const int a = left[LEFT_DEPTH(k)], b = right[k * pitch];
      sum = FMA(widened(a), widened(b), FMA(widened(a >> 16), widened(b >> 16), sum));
    }
    s0[0] = FMA(sum, units[UNITS_DEPTH(block)], s0[0]);
  }
  $finish
}
