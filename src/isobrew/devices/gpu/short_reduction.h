float $state[LANES];
{
  float folds[OWN_FOURS][4], total = $initial;
  EACH_FOUR(four) {
    UNROLL for (int l = 0; l < 4; l++) $state[l] = $initial;
    EACH_SIXTEEN(first) { $start $step }
    UNROLL for (int l = 0; l < 4; l++) folds[four][l] = $state[l];
  }
  UNROLL for (int turn = 0; turn < 4; turn++) {
    UNROLL for (int l = 0; l < 4; l++) $merge
    total = FROM_MEMBER(total, turn);
  }
  UNROLL for (int l = 0; l < 4; l++) $state[l] = total;
}
