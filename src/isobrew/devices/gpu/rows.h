// Reductions along rows, and their maps. TEAM threads share a row, and read it again from the cache in each pass.
#define TEAMS (THREADS / TEAM)
#define EACH(at, start, end) _Pragma("unroll 4") for (int at = (start) + member; at < (end); at += TEAM)

KERNEL(THREADS, 1) run($parameters) {
  $pointers
  SHARED float folds[TEAMS][FOLDS] __attribute__((aligned(16)));
#if TEAM > FOLDS
  SHARED float terms[TEAMS][TERMS];
#endif
  const int team = THREAD / TEAM, member = THREAD % TEAM;
  // Teams past the end repeat the last row, since all threads must reach each barrier, and store nothing.
  const bool live = BLOCK * TEAMS + team < rows;
  const int row = min(BLOCK * TEAMS + team, rows - 1);
  $body
}
