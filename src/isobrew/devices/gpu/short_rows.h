// Rows of RUN terms, at most 64. TEAM threads share one, and each takes fours of neighbours, sixteen apart.
// So a thread holds whole folds of the fixed tree, and only their running total passes from member to member.
#if TEAM == 4
#define FROM_MEMBER(x, member) __shfl_sync(0xffffffffu, x, member, 4)
#else
#define FROM_MEMBER(x, member) (x)
#endif
#define MEMBER (THREAD % TEAM)
#define OWN_FOURS (4 / TEAM)  // in every sixteen terms
#define EACH_FOUR(four) UNROLL for (int four = 0; four < OWN_FOURS; four++)
#define EACH_SIXTEEN(first) UNROLL for (int first = 0; first < RUN; first += 16)
