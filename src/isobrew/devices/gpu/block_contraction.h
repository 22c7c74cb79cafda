// A contraction over blocks of LENGTH wholes. A block's sum is exact, so it may be computed in any order. One fma
// then adds it to the total with its unit, and that chain is never split.
//
//   BM x BN     the tile of sums that THREADS threads compute
//   WM x WN     a warp's share of it on TENSOR_CORES, or else a thread's
//   STEP        the columns of one wgmma, or 0 without. Four warps then take turns in 16 rows of their shares.
//   STAGES      how many stages of DEEP blocks shared memory holds, all but one of them on their way
//   ROOM        the wholes that a block takes there for each row and column: LENGTH, or more
//   F_ACROSS    whether a piece of factor F, 16 bytes, is eight of its rows or columns, and not eight depths
//   F_PLACES    how many numbers place an element: its offset, and its coordinate on each axis that it may leave
//   RUN         the length of the runs of columns that the epilogue reduces, or 0
//   STREAMS     how many operands the epilogue reads for each sum, such as a residual
#define LEFT_SIDE BM
#define RIGHT_SIDE BN
#define UNITS_SIDE (ON_RIGHT ? BN : BM)
#define LEFT_AT 0
#define RIGHT_AT (2 * ROOM * BM)
#define UNITS_AT (2 * ROOM * (BM + BN))
#define STAGE_BYTES (DEEP * BLOCK_BYTES)

// The tile of sums later takes the stages' place. Eight rows of it reach all the banks, by twos or by fours.
#define PITCH (BN + 8)
#define SUM(row, column) (sums + (row) * PITCH + ((column) ^ ((row) & 4)))
#if LANES == 4
#define TAKE_SUMS(row, column) float s0[4]; { const float4 held = *(IN_SHARED float4*)SUM(row, column); UNPACK(s0, held); }
#else
#define TAKE_SUMS(row, column) float s0[1] = {*SUM(row, column)};
#endif

// A factor's block lies in shared memory as lines of pieces, permuted so that eight lines reach all the banks.
#define LINES(F) (F##_ACROSS ? LENGTH : F##_SIDE)
#define PIECES(F) ((F##_ACROSS ? F##_SIDE : LENGTH) / 8)
// For wgmma, lines of more than eight pieces are cut into panels.
#define PANEL(F) (!F##_ACROSS ? ROOM / 8 : STEP ? 8 : PIECES(F))
#define SPREAD(F) (PANEL(F) % 8 == 0 ? 8 : PANEL(F) % 4 == 0 ? 4 : 2)
#define LINE_BYTES(F) (16 * PANEL(F))
#define PIECE(F, line, piece) (F##_AT + ((piece) / PANEL(F) * ROOM + (line)) * LINE_BYTES(F) + \
                               16 * ((piece) % PANEL(F) ^ (line) / (8 / SPREAD(F)) % SPREAD(F)))
// The threads copy PASS lines at a time, and each keeps to one piece of a line.
#define PASS(F) (THREADS / PIECES(F) < 8 ? THREADS / PIECES(F) : THREADS / PIECES(F) / 8 * 8)
#define COPIES(F) ((LINES(F) + PASS(F) - 1) / PASS(F))
#define HAS_COPY(F, i) ((PASS(F) * PIECES(F) == THREADS && (i + 1) * PASS(F) <= LINES(F)) || \
                        (t / PIECES(F) < PASS(F) && t / PIECES(F) + i * PASS(F) < LINES(F)))
#define UNIT_COPIES ((UNITS_SIDE + THREADS - 1) / THREADS)
// The threads of a line need the same bounds checks. To save registers, each makes those of one copy for all.
#define SHARES_CHECKS(F) (TENSOR_CORES && !F##_ACROSS && F##_PLACES > 1 && 32 % PIECES(F) == 0 && COPIES(F) <= PIECES(F))

// Rows and columns past the end are zeros, and are never stored. Reading the last one again would crowd its cache line.
#define IS_THERE(F, i) (F##_ACROSS ? F##_left > 0 : F##_left > (i) * PASS(F))
#define START(F, place, i, first, count) {                                                                 \
    const int line = t / PIECES(F) + (i) * PASS(F), along = t % PIECES(F) * 8;                             \
    const int across = F##_ACROSS ? min(first + along, count - 8) : min(first + line, count - 1);          \
    const int within = F##_ACROSS ? min(line, LENGTH - 1) : along;                                         \
    F##_START(place, across, within)                                                                       \
  }
#define PLACE(F, first, count)                                                                             \
  int F##_places[COPIES(F)][F##_PLACES], F##_checked[F##_PLACES];                                          \
  UNROLL for (int i = 0; i < COPIES(F); i++) START(F, F##_places[i], i, first, count)                      \
  START(F, F##_checked, t % PIECES(F), first, count)                                                       \
  const int F##_left = count - first - (int)(F##_ACROSS ? t % PIECES(F) * 8 : t / PIECES(F));              \
  const unsigned F##_to = settled(MEMORY + PIECE(F, t / PIECES(F), t % PIECES(F)));
#define MOVE(F, block)                                                                                     \
  int by[F##_PLACES];                                                                                      \
  F##_MOVE(by, block)                                                                                      \
  UNROLL for (int k = 0; k < F##_PLACES; k++) by[k] = settled(by[k]);
#define COPY(F, block, stage) {                                                                            \
    MOVE(F, block)                                                                                         \
    const unsigned inside = SHARES_CHECKS(F) ? VOTE(real && F##_INSIDE(F##_checked, by)) >> (t % 32 - t % PIECES(F)) : 0; \
    UNROLL for (int i = 0; i < COPIES(F); i++) {                                                           \
      const unsigned to = PASS(F) % 8 ? MEMORY + (stage) + PIECE(F, t / PIECES(F) + i * PASS(F), t % PIECES(F)) \
                                      : settled(F##_to + (stage)) + i * PASS(F) * LINE_BYTES(F);           \
      const bool is_inside = SHARES_CHECKS(F) ? inside >> i & 1 : real && F##_INSIDE(F##_places[i], by);   \
      const bool is_real = is_inside && IS_THERE(F, i);                                                    \
      if (HAS_COPY(F, i)) copy_piece(to + d * BLOCK_BYTES, F##_POINTER + by[0], F##_places[i][0], is_real);\
    }                                                                                                      \
  }

// Blocks past the end are zeros with a unit of zero. They change no total, since none is ever -0.
#define FETCH(first_block, stage)                                                                          \
  if (first_block < blocks) {                                                                              \
    UNROLL for (int d = 0; d < DEEP; d++) {                                                                \
      const bool real = !d || first_block + d < blocks;                                                    \
      const int block = d ? min(first_block + d, blocks - 1) : first_block;                                \
      COPY(LEFT, block, stage)                                                                             \
      COPY(RIGHT, block, stage)                                                                            \
      MOVE(UNITS, block)                                                                                   \
      UNROLL for (int i = 0; i < UNIT_COPIES; i++)                                                         \
        if ((i + 1) * THREADS <= UNITS_SIDE || t + i * THREADS < UNITS_SIDE)                               \
          copy_unit(settled(units_to + (stage)) + d * BLOCK_BYTES + 4 * i * THREADS,                       \
                    UNITS_POINTER + by[0], unit_places[i][0], real && UNITS_INSIDE(unit_places[i], by));   \
    }                                                                                                      \
  }                                                                                                        \
  commit_copies();

#if TENSOR_CORES
#define MEMORY (unsigned)__cvta_generic_to_shared(memory)
#define VOTE(holds) __ballot_sync(0xffffffffu, holds)
#define ADD_BLOCK(m, n, i, sum) total[m][n][i] = FMA(sum, ON_RIGHT ? (units + my_column + t % 4 * 2)[8 * (n) + (i) % 2] \
  : (units + my_row + t % 32 / 4)[APART * (m) + (i) / 2 * 8], total[m][n][i])
#endif
#if STEP
#define APART 64  // rows, from one sixteen of a warp's to the next
#define AWAIT_STAGE() await_copies<STAGES - 2>(), publish_copies()
// How far a row or column, at a depth, lies from the start of its block, in pieces.
#define OFFSET(F, across, depth) ((across) * ROOM / 8 + (F##_ACROSS ? 8 * (depth) : (depth) / 8))
#define DESCRIBED(F, across, depth) described(F##_from + (unsigned)stage / 16 + d * BLOCK_BYTES / 16 + OFFSET(F, across, depth), \
                                              LINE_BYTES(F), F##_ACROSS ? ROOM * 128 : 16)
#elif TENSOR_CORES
#define APART 16
#define AWAIT_STAGE() await_copies<STAGES - 2>()
// A warp loads sixteen rows or columns by sixteen depths at once, as four matrices. `far` and `deep` say in which
// halves of those a lane's matrix lies. The next sixteen along a line are often a flip of some bits away.
#define ALONG(F, count) ((F##_ACROSS ? count : LENGTH) / 16)
#define FLIPS(F) ((PIECES(F) & (PIECES(F) - 1)) == 0)
#define AIM(F, first, count, far, deep)                                                                    \
  unsigned F##_from[ALONG(F, count)];                                                                      \
  UNROLL for (int i = 0; i < ALONG(F, count); i++)                                                         \
    F##_from[i] = settled(MEMORY + (F##_ACROSS ? PIECE(F, 8 * (deep) + t % 8, first / 8 + 2 * i + far)     \
                                               : PIECE(F, first + 8 * (far) + t % 8, 2 * i + deep)));
#define ALONG_LINE(F, i) settled(FLIPS(F) ? settled(F##_from[0] + stage) ^ 32 * (i) : F##_from[i] + stage)
#define FRAGMENT(F, r, i, k) \
  load_matrices<F##_ACROSS>(r, ALONG_LINE(F, F##_ACROSS ? i : k) + d * BLOCK_BYTES + 16 * (F##_ACROSS ? k : i) * LINE_BYTES(F))
#else
#define MEMORY 0
#define settled(x) (x)
#define VOTE(holds) 0
#define copy_piece(to, from, offset, real) (*(IN_SHARED float4*)(memory + to) = \
  (real) ? LOAD4(from + offset) : FLOAT4(0, 0, 0, 0))
#define copy_unit(to, from, offset, real) (*(IN_SHARED float*)(memory + to) = (real) ? (from)[offset] : 0.0f)
#define commit_copies()
#define AWAIT_STAGE()
// Which row or column a thread's i-th is, such that neighbouring threads read different banks.
#define OWN(F, thread, i) (F##_ACROSS ? 4 * (thread) + (i) : (thread) + (i) * (F##_SIDE / 4))
// Four of them by four depths.
#define WIDEN(F, to, thread, k)                                                                            \
  UNROLL for (int i = 0; i < 4; i++) {                                                                     \
    const int line = F##_ACROSS ? k + i : OWN(F, thread, i), along = F##_ACROSS ? 4 * (thread) : k;        \
    const uint2 two = *(IN_SHARED const uint2*)(from + PIECE(F, line, along / 8) + along % 8 * 2);      \
    const unsigned four[4] = {two.x, two.x >> 16, two.y, two.y >> 16};                                     \
    UNROLL for (int j = 0; j < 4; j++) to[F##_ACROSS ? j : i][F##_ACROSS ? i : j] = FROM_HALF(four[j]);    \
  }
#endif

KERNEL(THREADS, RESIDENT) run($parameters) {
  $arguments
#if TENSOR_CORES
  extern __shared__ __align__(1024) char memory[];
#else
  SHARED char memory[SHARED_BYTES] __attribute__((aligned(16)));
#endif
  const unsigned t = THREAD;
  const int tiles_across = (columns + BN - 1) / BN, tiles_down = (rows + BM - 1) / BM;
  const int first_column = BLOCK % tiles_across * BN, first_row = BLOCK / tiles_across % tiles_down * BM;
  const int group = BLOCK / tiles_across / tiles_down;
  PLACE(LEFT, first_row, rows)
  PLACE(RIGHT, first_column, columns)
  const unsigned units_to = settled(MEMORY + UNITS_AT + 4 * t);
  int unit_places[UNIT_COPIES][UNITS_PLACES];
  UNROLL for (int i = 0; i < UNIT_COPIES; i++) {
    const int line = t + i * THREADS;
    const int across = ON_RIGHT ? min(first_column + line, columns - 1) : min(first_row + line, rows - 1);
    UNITS_START(unit_places[i], across, 0)
  }
  AWAIT()

  _Pragma("unroll 1") for (int stage = 0; stage < STAGES - 1; stage++) { FETCH(stage * DEEP, stage * STAGE_BYTES) }
#if defined(PREFETCH) && STREAMS
  // The streams can be on their way to the cache meanwhile.
  _Pragma("unroll 1") for (int i = t; i < BM * ((BN + 31) / 32); i += THREADS) {
    const int row = min(first_row + i % BM, rows - 1), column = min(first_column + i / BM * 32, columns - 1);
    $prefetch
  }
#endif

#if STEP
  const unsigned warpgroup = __shfl_sync(0xffffffffu, t / 128, 0, 32);  // so that the compiler knows that lanes agree
  const unsigned our_row = warpgroup / (BN / WN) * 4 * WM, my_column = warpgroup % (BN / WN) * WN;
  const unsigned my_row = our_row + t / 32 % 4 * 16;
  const unsigned LEFT_from = (MEMORY + LEFT_AT + 2 * ROOM * our_row) / 16;
  const unsigned RIGHT_from = (MEMORY + RIGHT_AT + 2 * ROOM * my_column) / 16;
  float total[WM / 16][WN / 8][4] = {}, exact[STEP / 2] = {};
#elif TENSOR_CORES
  const unsigned my_row = t / 32 / (BN / WN) * WM, my_column = t / 32 % (BN / WN) * WN;
  AIM(LEFT, my_row, WM, t / 8 % 2, t / 16 % 2)
  AIM(RIGHT, my_column, WN, t / 16 % 2, t / 8 % 2)
  float total[WM / 16][WN / 8][4] = {};
#else
  const unsigned my_row = t / (BN / 4), my_column = t % (BN / 4);
  float total[4][4] = {{0.0f}};
#endif
  _Pragma("unroll 1")
  for (int first = 0, stage = 0, spent = (STAGES - 1) * STAGE_BYTES; first < blocks; first += DEEP) {
    AWAIT_STAGE();
    SYNC();  // all threads' copies to this stage have arrived, and all have finished with the one before
    if (!STEP) { FETCH(first + (STAGES - 1) * DEEP, spent) }
    UNROLL for (int d = 0; d < DEEP; d++) {
      IN_SHARED const char* from = memory + stage + d * BLOCK_BYTES;
      IN_SHARED const float* units = (IN_SHARED const float*)(from + UNITS_AT);
#if STEP
      UNROLL for (int m = 0; m < WM / 16; m++)
        UNROLL for (int n = 0; n < WN; n += STEP) {
          begin_products();
          start_product<false>(exact, DESCRIBED(LEFT, 64 * m, 0), DESCRIBED(RIGHT, n, 0));
          UNROLL for (int k = 16; k < LENGTH; k += 16)
            start_product<true>(exact, DESCRIBED(LEFT, 64 * m, k), DESCRIBED(RIGHT, n, k));
          commit_products();
          if (!d && !m && !n) { FETCH(first + (STAGES - 1) * DEEP, spent) }
          await_products(exact);
          UNROLL for (int i = 0; i < STEP / 2; i++) ADD_BLOCK(m, n / 8 + i / 4, i % 4, exact[i]);
        }
#elif TENSOR_CORES
      unsigned right[WN / 16][LENGTH / 16][4];
      UNROLL for (int k = 0; k < LENGTH / 16; k++)
        UNROLL for (int n = 0; n < WN / 16; n++) FRAGMENT(RIGHT, right[n][k], n, k);
      UNROLL for (int m = 0; m < WM / 16; m++) {
        float exact[WN / 8][4] = {};
        UNROLL for (int k = 0; k < LENGTH / 16; k++) {
          unsigned left[4];
          FRAGMENT(LEFT, left, m, k);
          UNROLL for (int n = 0; n < WN / 8; n++) multiply(exact[n], left, right[n / 2][k] + n % 2 * 2);
        }
        UNROLL for (int n = 0; n < WN / 8; n++)
          UNROLL for (int i = 0; i < 4; i++) ADD_BLOCK(m, n, i, exact[n][i]);
      }
#else
      float exact[4][4] = {{0.0f}};
      _Pragma("unroll 1") for (int k = 0; k < LENGTH; k += 4) {
        float left[4][4], right[4][4];
        WIDEN(LEFT, left, my_row, k)
        WIDEN(RIGHT, right, my_column, k)
        UNROLL for (int l = 0; l < 4; l++)
          UNROLL for (int i = 0; i < 4; i++)
            UNROLL for (int j = 0; j < 4; j++) exact[i][j] = FMA(left[i][l], right[j][l], exact[i][j]);
      }
      UNROLL for (int i = 0; i < 4; i++)
        UNROLL for (int j = 0; j < 4; j++)
          total[i][j] = FMA(exact[i][j], units[ON_RIGHT ? OWN(RIGHT, my_column, j) : OWN(LEFT, my_row, i)], total[i][j]);
#endif
    }
    spent = stage, stage = stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
  }

  // Every copy has been waited for. Through shared memory, the sums reach threads that lie along the rows.
  IN_SHARED float* sums = (IN_SHARED float*)memory;
  SYNC();
#if TENSOR_CORES
  UNROLL for (int m = 0; m < WM / 8; m++)
    UNROLL for (int n = 0; n < WN / 8; n++)
      *(float2*)(SUM(my_row + t % 32 / 4, my_column + t % 4 * 2) + (m / 2 * APART + m % 2 * 8) * PITCH + 8 * n) =
          make_float2(total[m / 2][n][m % 2 * 2], total[m / 2][n][m % 2 * 2 + 1]);
#else
  UNROLL for (int i = 0; i < 4; i++)
    UNROLL for (int j = 0; j < 4; j++) *SUM(OWN(LEFT, my_row, i), OWN(RIGHT, my_column, j)) = total[i][j];
#endif
  SYNC();

  // A thread keeps to its columns, so it loads what each has, such as a bias, only once.
#define DOWN (THREADS / (BN / LANES))
#define OWN_ROWS ((BM + DOWN - 1) / DOWN)
#define AHEAD (!TENSOR_CORES ? 1 : OWN_ROWS < 8 ? OWN_ROWS : 8)
#define EACH_BATCH _Pragma("unroll 1") for (int batch = 0; batch < OWN_ROWS; batch += AHEAD)
#define EACH_ROW UNROLL for (int i = 0; i < AHEAD; i++)
#define TAKE_ROW                                                                                           \
  const int own_row = t / (BN / LANES) + (batch + i) * DOWN, row = min(first_row + own_row, rows - 1);     \
  if ((THREADS % (BN / LANES) || BM % (AHEAD * DOWN)) && (t / (BN / LANES) >= DOWN || own_row >= BM)) continue; \
  const bool live = first_row + own_row < rows && first_column + own_column < columns;
  const int own_column = t % (BN / LANES) * LANES, column = min(first_column + own_column, columns - LANES);
  EACH_BATCH {
    // The compiler moves no load above a store, so a batch's loads all come first.
    float ahead[AHEAD][1 + STREAMS][LANES];
    EACH_ROW {
      TAKE_ROW
      TAKE_SUMS(own_row, own_column)
      $load_ahead
    }
    EACH_ROW {
      TAKE_ROW
      $take_ahead
#if RUN
      float kept[LANES];
      $keep
      *(IN_SHARED float4*)SUM(own_row, own_column) = FLOAT4(kept[0], kept[1], kept[2], kept[3]);
#endif
      $finish
    }
  }

#if RUN
  // One thread reduces each run, and leaves behind the tile what follows from that alone, such as its scale.
#define OF_RUN(k, row, column) sums[BM * (PITCH + (k) * (BN / RUN) + (column) / RUN) + (row)]
  SYNC();
  _Pragma("unroll 1") for (unsigned item = t; item < BM * (BN / RUN); item += THREADS) {
    const int own_row = item % BM, own_column = item / BM * RUN;
    const int row = min(first_row + own_row, rows - 1), run = min(first_column + own_column, columns - RUN) / RUN;
    const bool in_range = first_row + own_row < rows && first_column + own_column < columns;
    $reduce
  }
  SYNC();
  EACH_BATCH EACH_ROW {
    TAKE_ROW
    TAKE_SUMS(own_row, own_column)
    $finish_runs
  }
#endif
}
