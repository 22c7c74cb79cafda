// A block of threads takes a box of BOX pixels, each with a short row of RUN channels. Through shared memory it then
// folds each channel over the pixels, and maps the box with what follows from that.
#define PITCH (RUN % 32 ? RUN : RUN + 16)  // two pixels' sixteen channels reach all the banks
#define FOUR(array, from) float array[4]; { const float4 held = *(IN_SHARED float4*)&(from); UNPACK(array, held); }

KERNEL(THREADS, RESIDENT) run($parameters) {
  $pointers
  SHARED float elements[BOX][PITCH] __attribute__((aligned(16)));
  SHARED float of_channel[OF_CHANNEL][RUN] __attribute__((aligned(16)));
  const int box = BLOCK, pixel = THREAD / TEAM;
  const bool in_range = true;
  $reduce
  EACH_FOUR(four) EACH_SIXTEEN(first) {
    const bool live = true;
    const int at = first + 4 * (MEMBER + four);
    float kept[4];
    $keep
    *(IN_SHARED float4*)&elements[pixel][at] = FLOAT4(kept[0], kept[1], kept[2], kept[3]);
    $finish_rows
  }
  SYNC();
  for (int channel = THREAD; channel < RUN; channel += THREADS) {
    $start
    _Pragma("unroll 16") for (int each = 0; each < BOX; each++) {
      const float s0 = elements[each][channel];
      $step
    }
    $leave
  }
  SYNC();
  EACH_FOUR(four) EACH_SIXTEEN(first) {
    const int at = first + 4 * (MEMBER + four);
    FOUR(s0, elements[pixel][at])
    $take
    { const bool live = !pixel; $finish_boxes }
    { const bool live = true; $finish_elements }
  }
}
