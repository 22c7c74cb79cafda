// Rows of RUN terms, at most 64. TEAM threads share one, and each takes fours of neighbours, sixteen apart.
// So a thread holds whole folds of the fixed tree, and only their running total passes from member to member.
#if TEAM == 4
#define FROM_MEMBER(x, member) __shfl_sync(0xffffffffu, x, member, 4)
#else
#define FROM_MEMBER(x, member) (x)
#endif
#define MEMBER (THREAD % TEAM)
#ifdef __OPENCL_VERSION__
#define ALONG_ROW _Pragma("unroll 1")  // PoCL would take seconds over each kernel
#else
#define ALONG_ROW UNROLL
#endif
#define EACH_FOUR(four) ALONG_ROW for (int four = 0; four < 4 / TEAM; four++)
#define EACH_SIXTEEN(first) ALONG_ROW for (int first = 0; first < RUN; first += 16)
