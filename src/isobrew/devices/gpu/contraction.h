// A contraction: each block computes BM x BN sums, each thread TM x TN of them, BK steps at a time.
// Whatever the tile, a sum's products go through one fma chain per CHAIN steps, and the chains are added in order.
//
//   ALONG       how the left factor is loaded: four steps of a row, four rows of a step, or one element
//   RAGGED      the depth is not a multiple of BK, so the last steps multiply zero by zero
//   SPLIT       each block computes one chain and leaves it in `partial`, for a second kernel to add
//   TOTALS      where the sum of the finished chains waits: nowhere (one chain), in registers or in local memory
#define THREADS (BM * BN / (TM * TN))
#define RUN (TM < 4 ? TM : 4)  // a thread's rows that lie side by side
#define WARPS_ACROSS (BN / (8 * TN))
#if BN % (8 * TN) || BM % (4 * TM)
#error "a tile must be made of whole warps"
#endif
#define LEFT_PIECES (BM * BK / (ALONG == ALONG_NOTHING ? 1 : 4))
#define RIGHT_PIECES (BN * BK / 4)
#define LEFT_LOADS ((LEFT_PIECES + THREADS - 1) / THREADS)
#define RIGHT_LOADS ((RIGHT_PIECES + THREADS - 1) / THREADS)
#if ALONG == ALONG_DEPTH
#define LEFT_ROW(i) (t / (BK / 4) + (i) * (THREADS / (BK / 4)))
#define LEFT_STEP(i) (t % (BK / 4) * 4)
#define SWIZZLE(step) ((step) / 8 * (128 / BK) / RUN * RUN)  // spreads the transposing stores over all the banks
#else
#define ROW_PIECES (ALONG == ALONG_ROWS ? BM / 4 : BM)
#define LEFT_ROW(i) ((t + (i) * THREADS) % ROW_PIECES * (BM / ROW_PIECES))
#define LEFT_STEP(i) ((t + (i) * THREADS) / ROW_PIECES)
#define SWIZZLE(step) 0
#endif
#define RIGHT_COLUMN (t % (BN / 4) * 4)
#define RIGHT_STEP(i) (t / (BN / 4) + (i) * (THREADS / (BN / 4)))
#define HAS_LEFT(i) (LEFT_PIECES % THREADS == 0 || t + (i) * THREADS < LEFT_PIECES)
#define HAS_RIGHT(i) (RIGHT_PIECES % THREADS == 0 || t + (i) * THREADS < RIGHT_PIECES)

// Global memory to registers. Offsets are looked up a slab ahead, so no load waits for another.
#define FETCH(k)                                                                                   \
  UNROLL for (int i = 0; i < LEFT_LOADS; i++) {                                                    \
    const bool real = HAS_LEFT(i) && (!RAGGED || (k) + LEFT_STEP(i) < depth);                      \
    GLOBAL const float* from = left + (row_offset[i] + step_offset[i]);                            \
    if (ALONG == ALONG_NOTHING) next_left[i].x = real ? *from : 0.0f;                              \
    else next_left[i] = real ? LOAD4(from) : FLOAT4(0, 0, 0, 0);                                   \
    step_offset[i] = LEFT_DEPTH((k) + BK + LEFT_STEP(i));                                          \
  }                                                                                                \
  UNROLL for (int i = 0; i < RIGHT_LOADS; i++) {                                                   \
    const bool real = HAS_RIGHT(i) && (!RAGGED || (k) + RIGHT_STEP(i) < depth);                    \
    next_right[i] = real ? LOAD4(right + ((k) + RIGHT_STEP(i)) * pitch) : FLOAT4(0, 0, 0, 0);      \
  }

// Registers to shared memory.
#define STAGE(side)                                                                                \
  UNROLL for (int i = 0; i < LEFT_LOADS; i++) {                                                    \
    IN_SHARED float* to = &lefts[side][LEFT_STEP(i)][LEFT_ROW(i) ^ SWIZZLE(LEFT_STEP(i))];         \
    if (!HAS_LEFT(i)) continue;                                                                    \
    if (ALONG == ALONG_ROWS) *(IN_SHARED float4*)to = next_left[i];                                \
    else to[0] = next_left[i].x;                                                                   \
    if (ALONG == ALONG_DEPTH)                                                                      \
      to[BM + 4] = next_left[i].y, to[2 * (BM + 4)] = next_left[i].z, to[3 * (BM + 4)] = next_left[i].w; \
  }                                                                                                \
  UNROLL for (int i = 0; i < RIGHT_LOADS; i++)                                                     \
    if (HAS_RIGHT(i)) *(IN_SHARED float4*)&rights[side][RIGHT_STEP(i)][RIGHT_COLUMN] = next_right[i];

KERNEL(THREADS, RESIDENT) run($parameters) {
  $arguments
  SHARED float lefts[2][BK][BM + 4] __attribute__((aligned(16)));
  SHARED float rights[2][BK][BN] __attribute__((aligned(16)));
  const int t = THREAD, across = (columns + BN - 1) / BN, down = (rows + BM - 1) / BM;
  const int first_column = BLOCK % across * BN, first_row = BLOCK / across % down * BM, slice = BLOCK / across / down;
  const int group = SPLIT ? slice % groups : slice, start = SPLIT ? slice / groups * CHAIN : 0;
  const int stop = SPLIT ? min(start + CHAIN, depth) : depth;
  // A warp's threads stand 4 down and 8 across, in a zigzag: shared memory is read faster where near threads share.
  const int my_row = t / 32 / WARPS_ACROSS * (4 * TM) + (t % 32 / 16 * 2 + t % 2) * RUN;
  const int my_column = t / 32 % WARPS_ACROSS * (8 * TN) + t / 2 % 8 * 4;

#if defined(PREFETCH) && PREFETCHES
  // The first weights can be on their way to the cache while the kernel before this one ends.
  if (!first_row)
    for (int i = t; i < min(stop - start, 2 * CHAIN) * (BN / 32); i += THREADS)
      PREFETCH(right + RIGHT_GROUP(group) + (start + i / (BN / 32)) * pitch + min(first_column + i % (BN / 32) * 32, width - 4));
#endif
  AWAIT()

  // Rows and columns past the end repeat the last ones, and are never stored.
  left += LEFT_GROUP(group);
  right += RIGHT_GROUP(group) + min(first_column + RIGHT_COLUMN, width - 4);
  int row_offset[LEFT_LOADS], step_offset[LEFT_LOADS];
  UNROLL for (int i = 0; i < LEFT_LOADS; i++) {
    row_offset[i] = LEFT_ROWS(min(first_row + LEFT_ROW(i), rows - (ALONG == ALONG_ROWS ? 4 : 1)));
    step_offset[i] = LEFT_DEPTH(start + LEFT_STEP(i));
  }
  float4 next_left[LEFT_LOADS], next_right[RIGHT_LOADS];
  float chain[TM * TN];
  UNROLL for (int i = 0; i < TM * TN; i++) chain[i] = 0.0f;
#if TOTALS != NOWHERE
#if TOTALS == IN_MEMORY
  volatile  // which keeps it out of registers
#endif
  float total[TM * TN];
  UNROLL for (int i = 0; i < TM * TN; i++) total[i] = 0.0f;
#endif

  FETCH(start)
  STAGE(0)
  SYNC();
  for (int k = start + BK, side = 0; k < stop + BK; k += BK, side ^= 1) {
    if (k < stop) { FETCH(k) }
    UNROLL for (int step = 0; step < BK; step++) {
      float a[TM], b[TN];
#if TM == 2
      const float2 two = *(IN_SHARED float2*)&lefts[side][step][my_row ^ SWIZZLE(step)];
      a[0] = two.x, a[1] = two.y;
#else
      UNROLL for (int i = 0; i < TM; i += 4) {
        const float4 four = *(IN_SHARED float4*)&lefts[side][step][(my_row ^ SWIZZLE(step)) + 4 * i];
        UNPACK(a + i, four);
      }
#endif
      UNROLL for (int j = 0; j < TN; j += 4) {
        const float4 four = *(IN_SHARED float4*)&rights[side][step][my_column + 8 * j];
        UNPACK(b + j, four);
      }
      UNROLL for (int j = 0; j < TN; j++)
        UNROLL for (int i = 0; i < TM; i++) chain[i * TN + j] = MULTIPLY_ADD(a[i], b[j], chain[i * TN + j]);
    }
    if (k < stop) { STAGE(side ^ 1) }
#if TOTALS != NOWHERE
    if (k % CHAIN == 0 && k < stop) {
      UNROLL for (int i = 0; i < TM * TN; i++) total[i] = ADD(total[i], chain[i]), chain[i] = 0.0f;
    }
#endif
    SYNC();
  }

  UNROLL for (int j = 0; j < TN; j += 4) {
    UNROLL for (int i = 0; i < TM; i++) {
      const int this_row = first_row + my_row + i / 4 * 16 + i % 4, this_column = first_column + my_column + 8 * j;
      float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
#if TOTALS != NOWHERE
      UNROLL for (int l = 0; l < 4; l++) sums[l] = total[i * TN + j + l];
#endif
      UNROLL for (int l = 0; l < 4; l++) sums[l] = ADD(sums[l], chain[i * TN + j + l]);
#if SPLIT
      if (this_row < rows && this_column < width) STORE4(partial + (slice * rows + this_row) * width + this_column, sums);
#else
      UNROLL for (int part = 0; part < 4; part += LANES) {
        const int row = min(this_row, rows - 1), column = min(this_column + part, columns - LANES);
        const bool live = this_row < rows && this_column + part < columns;
        const float* s0 = sums + part;
        $finish
      }
#endif
    }
  }
}
