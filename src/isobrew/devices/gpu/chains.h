// Adds, in order, the chains that a split contraction left in `partial`, and finishes each sum.
KERNEL(THREADS, 1) run($parameters) {
  $pointers
  const int at = BLOCK * THREADS + THREAD, size = groups * rows * width;
  const int column = at % width, row = at / width % rows, group = at / width / rows;
  const bool live = true;
  if (at >= size || column >= columns) return;
  float s0[1] = {0.0f};
  _Pragma("unroll 8") for (int chain = 0; chain < chains; chain++) s0[0] = ADD(s0[0], partial[chain * size + at]);
  $finish
}
