// A block of threads takes a box of BOX pixels, each with a short row of RUN channels, into shared memory. It reduces
// each row, folds each channel over the pixels, and maps the box with what follows from those.
#define PITCH (RUN + 4)  // eight rows reach all the banks
#define FOUR(array, from) float array[4]; { const float4 held = *(IN_SHARED float4*)&(from); UNPACK(array, held); }
// A thread keeps to four channels, so it loads what each has, such as a mean, only once.
#define TURNS 4
#define EACH_TURN UNROLL for (int turn = 0; turn < TURNS; turn++)
#define OWN_PIXEL const int pixel = THREAD / (RUN / 4) + turn * (BOX / TURNS), at = THREAD % (RUN / 4) * 4;
// Unrolled, a row and its gains would not fit in the registers.
#undef EACH_FOUR
#define EACH_FOUR(four) _Pragma("unroll 1") for (int four = 0; four < 4; four++)

KERNEL(THREADS, RESIDENT) run($parameters) {
  $pointers
  SHARED float elements[BOX][PITCH] __attribute__((aligned(16)));
  SHARED float of_channel[OF_CHANNEL][RUN] __attribute__((aligned(16)));
  SHARED float of_row[OF_ROW][BOX];
  const int box = BLOCK;
  // The compiler moves no load above a store, so the loads all come first.
  float kept[TURNS][4];
  EACH_TURN { OWN_PIXEL $keep }
  EACH_TURN {
    OWN_PIXEL
    const float* s0 = kept[turn];
    const bool live = true;
    *(IN_SHARED float4*)&elements[pixel][at] = FLOAT4(s0[0], s0[1], s0[2], s0[3]);
    $finish_early
  }
  SYNC();
  for (int pixel = THREAD; pixel < BOX; pixel += THREADS) {
    const bool in_range = true;
    $reduce
  }
  // The last threads, so that the rows and the channels are reduced at the same time.
  for (int channel = THREADS - 1 - THREAD; channel < RUN; channel += THREADS) {
    $start
    _Pragma("unroll 16") for (int pixel = 0; pixel < BOX; pixel++) {
      const float s0 = elements[pixel][channel];
      $step
    }
    $leave
  }
  SYNC();
  EACH_TURN {
    OWN_PIXEL
    FOUR(s0, elements[pixel][at])
    { const bool live = true; $finish_rows }
    $take
    { const bool live = !pixel; $finish_boxes }
    { const bool live = true; $finish_elements }
  }
}
