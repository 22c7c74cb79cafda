float $state[LANES];
{
  float total = $initial;
  EACH_FOUR(four) {
    UNROLL for (int l = 0; l < 4; l++) $state[l] = $initial;
    EACH_SIXTEEN(first) { $start $step }
    UNROLL for (int turn = 0; turn < TEAM; turn++) {
      UNROLL for (int l = 0; l < 4; l++) $merge
      total = FROM_MEMBER(total, turn);
    }
  }
  UNROLL for (int l = 0; l < 4; l++) $state[l] = total;
}
