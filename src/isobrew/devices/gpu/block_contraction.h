// A contraction over blocks of LENGTH wholes. A block's sum is exact, so it may be computed in any order. One fma
// then adds it to the total with its unit, and that chain is never split.
//
//   BM x BN     the tile of sums that THREADS threads compute
//   WM x WN     a warp's share of it on TENSOR_CORES, or else a thread's
//   STAGES      how many stages of DEEP blocks shared memory holds, all but one of them on their way
//   F_ACROSS    whether a piece of factor F, 16 bytes, is eight of its rows or columns, and not eight depths
//   F_PLACES    how many numbers place an element: its offset, and its coordinate on each axis that it may leave
//   RUN         the length of the runs of columns that the epilogue reduces, or 0
#define LEFT_SIDE BM
#define RIGHT_SIDE BN
#define UNITS_SIDE (ON_RIGHT ? BN : BM)
#define LEFT_AT 0
#define RIGHT_AT (2 * LENGTH * BM)
#define UNITS_AT (2 * LENGTH * (BM + BN))
#define STAGE_BYTES (DEEP * BLOCK_BYTES)
#define PITCH (BN + 8)  // of the tile of sums, which later takes the stages' place

// A factor's block lies in shared memory as lines of pieces, permuted so that eight lines reach all the banks.
#define LINES(F) (F##_ACROSS ? LENGTH : F##_SIDE)
#define PIECES(F) ((F##_ACROSS ? F##_SIDE : LENGTH) / 8)
#define SPREAD(F) (PIECES(F) % 8 == 0 ? 8 : PIECES(F) % 4 == 0 ? 4 : 2)
#define PIECE(F, eights, line, piece) \
  (F##_AT + 16 * (((eights) + (line)) * PIECES(F) + ((piece) ^ (line) / (8 / SPREAD(F)) % SPREAD(F))))
#define PASS(F) (THREADS / PIECES(F))
#define COPIES(F) ((LINES(F) + PASS(F) - 1) / PASS(F))
#define HAS_COPY(F, i) ((THREADS % PIECES(F) == 0 && (i + 1) * PASS(F) <= LINES(F)) || \
                        (t / PIECES(F) < PASS(F) && t / PIECES(F) + i * PASS(F) < LINES(F)))
#define UNIT_COPIES ((UNITS_SIDE + THREADS - 1) / THREADS)

// Rows and columns past the end repeat the last ones, and are never stored.
#define PLACE(F, places, first, count)                                                                     \
  int places[COPIES(F)][F##_PLACES];                                                                       \
  UNROLL for (int i = 0; i < COPIES(F); i++) {                                                             \
    const int line = t / PIECES(F) + i * PASS(F), along = t % PIECES(F) * 8;                               \
    const int across = F##_ACROSS ? min(first + along, count - 8) : min(first + line, count - 1);          \
    const int within = F##_ACROSS ? min(line, LENGTH - 1) : along;                                         \
    F##_START(places[i], across, within)                                                                   \
  }
#define COPY(F, places, to, block, real)                                                                   \
  UNROLL for (int i = 0; i < COPIES(F); i++) {                                                             \
    const int eights = PASS(F) % 8 ? 0 : i * PASS(F), line = t / PIECES(F) + i * PASS(F) - eights;         \
    F##_MOVE(places[i], block)                                                                             \
    if (HAS_COPY(F, i)) copy_piece(to + PIECE(F, eights, line, t % PIECES(F)), FROM(F, real), real && inside); \
  }
#define FROM(F, real) (F##_POINTER + (real && inside ? offset : 0))

// Blocks past the end are zeros with a unit of zero. They change no total, since none is ever -0.
#define FETCH(first_block, stage)                                                                          \
  if (first_block < blocks) {                                                                              \
    UNROLL for (int d = 0; d < DEEP; d++) {                                                                \
      IN_SHARED char* to = memory + (stage) + d * BLOCK_BYTES;                                             \
      const bool real = !d || first_block + d < blocks;                                                    \
      const int block = min(first_block + d, blocks - 1);                                                  \
      COPY(LEFT, left_places, to, block, real)                                                             \
      COPY(RIGHT, right_places, to, block, real)                                                           \
      UNROLL for (int i = 0; i < UNIT_COPIES; i++) {                                                       \
        UNITS_MOVE(unit_places[i], block)                                                                  \
        if (t + i * THREADS < UNITS_SIDE)                                                                  \
          copy_unit(to + UNITS_AT + 4 * (t + i * THREADS), FROM(UNITS, real), real && inside);             \
      }                                                                                                    \
    }                                                                                                      \
  }                                                                                                        \
  commit_copies();

#if TENSOR_CORES
#define AWAIT_STAGE() await_copies<STAGES - 2>()
// Sixteen rows or columns by sixteen depths. `far` and `deep` say in which halves of those a lane's matrix lies.
#define FRAGMENT(F, r, first, k, far, deep)                                                                \
  load_matrices<F##_ACROSS>(r, from + (F##_ACROSS ? PIECE(F, 16 * k + 8 * (deep), t % 8, (first) / 8 + far) \
                                                  : PIECE(F, first + 8 * (far), t % 8, 2 * k + deep)))
#else
#define copy_piece(to, from, real) (*(IN_SHARED float4*)(to) = (real) ? LOAD4(from) : FLOAT4(0, 0, 0, 0))
#define copy_unit(to, from, real) (*(IN_SHARED float*)(to) = (real) ? *(from) : 0.0f)
#define commit_copies()
#define AWAIT_STAGE()
// Which row or column a thread's i-th is, such that neighbouring threads read different banks.
#define OWN(F, thread, i) (F##_ACROSS ? 4 * (thread) + (i) : (thread) + (i) * (F##_SIDE / 4))
// Four of them by four depths.
#define WIDEN(F, to, thread, k)                                                                            \
  UNROLL for (int i = 0; i < 4; i++) {                                                                     \
    const int line = F##_ACROSS ? k + i : OWN(F, thread, i), along = F##_ACROSS ? 4 * (thread) : k;        \
    const uint2 two = *(IN_SHARED const uint2*)(from + PIECE(F, 0, line, along / 8) + along % 8 * 2);      \
    const unsigned four[4] = {two.x, two.x >> 16, two.y, two.y >> 16};                                     \
    UNROLL for (int j = 0; j < 4; j++) to[F##_ACROSS ? j : i][F##_ACROSS ? i : j] = FROM_HALF(four[j]);    \
  }
#endif

KERNEL(THREADS, RESIDENT) run($parameters) {
  $arguments
#if TENSOR_CORES
  extern __shared__ __align__(128) char memory[];
#else
  SHARED char memory[SHARED_BYTES] __attribute__((aligned(16)));
#endif
  const unsigned t = THREAD;
  const int tiles_across = (columns + BN - 1) / BN, tiles_down = (rows + BM - 1) / BM;
  const int first_column = BLOCK % tiles_across * BN, first_row = BLOCK / tiles_across % tiles_down * BM;
  const int group = BLOCK / tiles_across / tiles_down;
  PLACE(LEFT, left_places, first_row, rows)
  PLACE(RIGHT, right_places, first_column, columns)
  int unit_places[UNIT_COPIES][UNITS_PLACES];
  UNROLL for (int i = 0; i < UNIT_COPIES; i++) {
    const int line = t + i * THREADS;
    const int across = ON_RIGHT ? min(first_column + line, columns - 1) : min(first_row + line, rows - 1);
    UNITS_START(unit_places[i], across, 0)
  }
  AWAIT()

  _Pragma("unroll 1") for (int stage = 0; stage < STAGES - 1; stage++) { FETCH(stage * DEEP, stage * STAGE_BYTES) }
#if defined(PREFETCH) && PREFETCHES
  // What the epilogue reads for each sum, such as a residual, can be on its way to the cache meanwhile.
  _Pragma("unroll 1") for (int i = t; i < BM * ((BN + 31) / 32); i += THREADS) {
    const int row = min(first_row + i % BM, rows - 1), column = min(first_column + i / BM * 32, columns - 1);
    $prefetch
  }
#endif

#if TENSOR_CORES
  const unsigned my_row = t / 32 / (BN / WN) * WM, my_column = t / 32 % (BN / WN) * WN;
  float total[WM / 16][WN / 8][4] = {};
#else
  const unsigned my_row = t / (BN / 4), my_column = t % (BN / 4);
  float total[4][4] = {{0.0f}};
#endif
  _Pragma("unroll 1")
  for (int first = 0, stage = 0, spent = (STAGES - 1) * STAGE_BYTES; first < blocks; first += DEEP) {
    AWAIT_STAGE();
    SYNC();  // all threads' copies to this stage have arrived, and all have finished with the one before
    FETCH(first + (STAGES - 1) * DEEP, spent)
    UNROLL for (int d = 0; d < DEEP; d++) {
      IN_SHARED const char* from = memory + stage + d * BLOCK_BYTES;
      IN_SHARED const float* units = (IN_SHARED const float*)(from + UNITS_AT);
#if TENSOR_CORES
      unsigned right[WN / 16][LENGTH / 16][4];
      UNROLL for (int k = 0; k < LENGTH / 16; k++)
        UNROLL for (int n = 0; n < WN / 16; n++) FRAGMENT(RIGHT, right[n][k], my_column + 16 * n, k, t / 16 % 2, t / 8 % 2);
      UNROLL for (int m = 0; m < WM / 16; m++) {
        float exact[WN / 8][4] = {};
        UNROLL for (int k = 0; k < LENGTH / 16; k++) {
          unsigned left[4];
          FRAGMENT(LEFT, left, my_row + 16 * m, k, t / 8 % 2, t / 16 % 2);
          UNROLL for (int n = 0; n < WN / 8; n++) multiply(exact[n], left, right[n / 2][k] + n % 2 * 2);
        }
        UNROLL for (int n = 0; n < WN / 8; n++)
          UNROLL for (int i = 0; i < 4; i++) {
            const float unit = ON_RIGHT ? (units + my_column + t % 4 * 2)[8 * n + i % 2]
                                        : (units + my_row + t % 32 / 4)[16 * m + i / 2 * 8];
            total[m][n][i] = FMA(exact[n][i], unit, total[m][n][i]);
          }
      }
#else
      float exact[4][4] = {{0.0f}};
      for (int k = 0; k < LENGTH; k += 4) {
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
    UNROLL for (int n = 0; n < WN / 8; n++) {
      float* to = sums + (my_row + t % 32 / 4) * PITCH + my_column + t % 4 * 2;
      *(float2*)(to + 8 * m * PITCH + 8 * n) = make_float2(total[m / 2][n][m % 2 * 2], total[m / 2][n][m % 2 * 2 + 1]);
    }
#else
  UNROLL for (int i = 0; i < 4; i++)
    UNROLL for (int j = 0; j < 4; j++) sums[OWN(LEFT, my_row, i) * PITCH + OWN(RIGHT, my_column, j)] = total[i][j];
#endif
  SYNC();

  // A thread keeps to its columns, so it loads what each has, such as a bias, only once.
#define DOWN (THREADS / (BN / LANES))
  const int own_row = t / (BN / LANES), own_column = t % (BN / LANES) * LANES;
  const int column = min(first_column + own_column, columns - LANES);
  _Pragma("unroll 8") for (int i = 0; i < (BM + DOWN - 1) / DOWN; i++) {
    if ((THREADS % (BN / LANES) || BM % DOWN) && (own_row >= DOWN || own_row + i * DOWN >= BM)) continue;
    const int row = min(first_row + own_row + i * DOWN, rows - 1);
    const bool live = first_row + own_row + i * DOWN < rows && first_column + own_column < columns;
    IN_SHARED float* here = sums + (own_row + i * DOWN) * PITCH + own_column;
    float s0[LANES];
#if LANES == 4
    { const float4 four = *(IN_SHARED float4*)here; UNPACK(s0, four); }
#else
    s0[0] = *here;
#endif
#if RUN
    float kept[LANES];
    $keep
    *(IN_SHARED float4*)here = FLOAT4(kept[0], kept[1], kept[2], kept[3]);
#endif
    $finish
  }

#if RUN
  // A warp's teams take every other row in turn, which keeps them to different banks.
  SYNC();
  _Pragma("unroll 1") for (int item = t / TEAM; item < BM * (BN / RUN); item += THREADS / TEAM) {
    const int own_row = item % BM / 4 * 4 + item % 2 * 2 + item / 2 % 2, own_column = item / BM * RUN;
    const int row = min(first_row + own_row, rows - 1), run = min(first_column + own_column, columns - RUN) / RUN;
    const bool in_range = first_row + own_row < rows && first_column + own_column < columns;
    IN_SHARED const float* kept = sums + own_row * PITCH + own_column;
    $reduce
  }
#endif
}
