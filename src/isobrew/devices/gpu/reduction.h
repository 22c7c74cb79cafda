// The fixed tree: in a block of TERMS, term i goes to fold i mod FOLDS. Folds, and then blocks, are merged in order.
float $state[1];
{
  float total = $initial;
  for (int start = 0; start < length; start += TERMS) {
    const int end = min(start + TERMS, length);
#if TEAM > FOLDS
    // All of a large team compute terms, each as a fold of one step, and its first members fold those.
    EACH(at, start, end) {
      $state[0] = $initial;
      $step
      terms[team][at - start] = $state[0];
    }
    SYNC();
    if (member < FOLDS) {
      $state[0] = $initial;
      _Pragma("unroll 8") for (int k = member; k < end - start; k += FOLDS) $merge_term
      folds[team][member] = $state[0];
    }
#else
    $state[0] = $initial;
    EACH(at, start, end) $step
    SYNC();  // the folds before these have been read
    folds[team][member] = $state[0];
#endif
    SYNC();
    float block = $initial;
    UNROLL for (int k = 0; k < FOLDS; k++) $merge_fold
    $merge_block
  }
  $state[0] = total;
}
