// Runs a CUDA kernel's threads as coroutines, in the order that is most likely to show a missing barrier or wait:
// each warp runs alone for as long as it can, and a copy spoils its target at once but arrives only when awaited.
// The layouts are those of the PTX ISA, "Matrix Fragments for mma.m16n8k16", "ldmatrix" and "wgmma".
#define EMULATOR
#include "emulated_cuda.h"

#include <math.h>
#include <string.h>
#include <ucontext.h>

enum State { READY, AT_BARRIER, AT_LOAD, AT_MULTIPLY, AT_SHUFFLE, AT_VOTE, DONE };
struct Copy { char* to; const void* from; int size, real, group; };
struct Product { float* d; int columns; unsigned long long a, b; bool adds, a_across, b_across; };
static struct Thread {
  void* resume[5];
  State state;
  bool has_waited, transposed, has_published;
  int copies, commits, lane, products;
  Copy pending[256];
  Product started[8];
  unsigned row, *loaded, votes;
  const unsigned *a, *b;
  float *d, offered, taken;
} threads[256], *current;

const int STACK = 1 << 16, MAX_SHARED = 232448;
alignas(128) static char stacks[256][STACK], shared[MAX_SHARED + 1024];
static void *scheduler[5], (*kernel)(const long long*);
static const long long* arguments;
static const char* fault;
static int shared_bytes, started, launches;

extern "C" {
Index threadIdx, blockIdx;
char* emulated_shared = shared;
int adder_bits = 24;  // a tensor core cuts each term to so many bits of the largest one
}

static void require(bool holds, const char* otherwise) { if (!holds && !fault) fault = otherwise; }
__attribute__((noinline)) static void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noinline)) static void pass(void** from, void** to) { if (!__builtin_setjmp(from)) jump(to); }
static void stop(State state) { current->state = state; pass(current->resume, scheduler); }
static void life() { for (stop(DONE);; stop(DONE)) kernel(arguments); }

static float widened(unsigned short bits) {
  const unsigned size = bits & 0x7FFF;
  const float x = size >= 0x7C00 ? size > 0x7C00 ? NAN : INFINITY : __builtin_bit_cast(float, size << 13) * 0x1p112f;
  return bits & 0x8000 ? -x : x;
}

static float element(const unsigned* fragment, int i) { return widened(fragment[i / 2] >> i % 2 * 16); }

static void load(Thread* warp) {
  for (int lane = 0; lane < 32; lane++)
    for (int matrix = 0; matrix < 4; matrix++) {
      unsigned short pair[2];
      for (int i = 0; i < 2; i++) {
        const int row = lane / 4, column = lane % 4 * 2 + i;
        const bool swapped = warp->transposed;
        memcpy(pair + i, shared + warp[8 * matrix + (swapped ? column : row)].row + 2 * (swapped ? row : column), 2);
      }
      warp[lane].loaded[matrix] = pair[0] | (unsigned)pair[1] << 16;
    }
  for (int matrix = 0; matrix < 4; matrix++) {
    int banks = 0;
    for (int row = 0; row < 8; row++) banks |= 1 << warp[8 * matrix + row].row / 16 % 8;
    require(banks == 255, "a matrix's rows share banks");
  }
}

// Of a sum so far and sixteen products.
static float added(const double (&terms)[17]) {
  double largest = 1, sum = 0;
  for (double term : terms) largest = fabs(term) > largest && isfinite(term) ? fabs(term) : largest;
  const double last_place = largest < 1 << adder_bits ? 1 : ldexp(1, ilogb(largest) + 1 - adder_bits);
  for (double term : terms) sum += last_place > 1 ? trunc(term / last_place) * last_place : term;
  return sum;
}

static void multiply(Thread* warp) {
  float a[16][16], b[16][8];
  for (int lane = 0; lane < 32; lane++) {
    const int group = lane / 4, place = lane % 4;
    for (int i = 0; i < 8; i++) a[group + (i & 2) * 4][place * 2 + (i & 1) + (i & 4) * 2] = element(warp[lane].a, i);
    for (int i = 0; i < 4; i++) b[place * 2 + (i & 1) + (i & 2) * 4][group] = element(warp[lane].b, i);
  }
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++) {
      double terms[17] = {warp[lane].d[i]};
      for (int k = 0; k < 16; k++) terms[k + 1] = a[lane / 4 + (i & 2) * 4][k] * b[k][lane % 4 * 2 + (i & 1)];
      warp[lane].d[i] = added(terms);
    }
}

// An element of the factor that a matrix descriptor describes.
static float described(unsigned long long descriptor, bool is_across, int line, int depth) {
  const unsigned start = (descriptor & 0x3FFF) * 16, leading = (descriptor >> 16 & 0x3FFF) * 16;
  const unsigned stride = (descriptor >> 32 & 0x3FFF) * 16, bytes = 256 >> (descriptor >> 62);
  const unsigned at = start + (is_across ? 2 * line / bytes * leading + 2 * line % bytes + depth / 8 * stride + depth % 8 * bytes
                                         : line / 8 * stride + line % 8 * bytes + 2 * depth);
  require(at < (unsigned)shared_bytes, "a factor lies past shared memory");
  return fault ? 0 : widened(*(unsigned short*)(shared + (at ^ at / 128 % (bytes / 16) * 16)));
}

static void finish(const Product& product) {
  const int first_row = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4, first_column = threadIdx.x % 4 * 2;
  float a[2][16];
  for (int i = 0; i < 32; i++) a[i / 16][i % 16] = described(product.a, product.a_across, first_row + i / 16 * 8, i % 16);
  for (int i = 0; i < product.columns / 2; i++) {
    double terms[17] = {product.adds ? product.d[i] : 0};
    for (int k = 0; k < 16; k++)
      terms[k + 1] = a[i / 2 % 2][k] * described(product.b, product.b_across, first_column + i / 4 * 8 + i % 2, k);
    product.d[i] = added(terms);
  }
}

static void vote(Thread* warp) {
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= (unsigned)warp[lane].offered << lane;
  for (int lane = 0; lane < 32; lane++) warp[lane].votes = votes;
}

static void run_warp(Thread* warp) {
  for (;;) {
    for (int i = 0; i < 32; i++) {
      current = warp + (launches % 2 ? i : 31 - i), threadIdx.x = current - threads;
      if (current->state == READY) pass(scheduler, current->resume);
    }
    int states = 0;
    for (int lane = 0; lane < 32; lane++) states |= 1 << warp[lane].state;
    if (states == 1 << AT_LOAD) load(warp);
    else if (states == 1 << AT_MULTIPLY) multiply(warp);
    else if (states == 1 << AT_SHUFFLE) for (int i = 0; i < 32; i++) warp[i].taken = warp[warp[i].lane].offered;
    else if (states == 1 << AT_VOTE) vote(warp);
    else {
      require(states == 1 << AT_BARRIER || states == 1 << DONE, "a warp has diverged");
      return;
    }
    for (int lane = 0; lane < 32; lane++) warp[lane].state = READY;
  }
}

static void run_block(int count) {
  memset(shared, 0xFF, shared_bytes + 1024);
  for (Thread* each = threads; each < threads + count; each++)
    each->state = READY, each->copies = each->commits = each->products = 0, each->has_waited = false;
  for (int done = 0; !done && !fault;) {
    for (int i = 0; i < count; i += 32) run_warp(threads + ((launches + blockIdx.x) % 2 ? i : count - 32 - i));
    for (int i = 0; i < count; i++) done += threads[i].state == DONE, threads[i].state = READY;
    require(done % count == 0, "some threads miss a barrier");
  }
  for (int i = 0; i < count; i++) require(!threads[i].copies, "a copy is never awaited");
  for (int i = 0; i < 1024; i++) require(shared[shared_bytes + i] == (char)0xFF, "a store lies past shared memory");
}

extern "C" {
const char* launch(void (*entry)(const long long*), const long long* words, int blocks, int count, int bytes) {
  if (count % 32 || count > 256 || bytes > MAX_SHARED) return "the launch is too large";
  for (; started < count; started++) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {}, context.uc_stack.ss_sp = stacks[started], context.uc_stack.ss_size = STACK;
    makecontext(&context, life, 0);
    current = threads + started;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
  }
  kernel = entry, arguments = words, shared_bytes = bytes, fault = nullptr, launches++;
  for (blockIdx.x = 0; (int)blockIdx.x < blocks && !fault; blockIdx.x++) run_block(count);
  if (fault) started = 0;  // some may have been left in the middle of the kernel
  return fault;
}

void __ubsan_handle_type_mismatch_v1(void*, void*) { require(false, "an access is misaligned"); }
void __syncthreads() { stop(AT_BARRIER); }
void emulated_await() { current->has_waited = true; }
void emulated_commit() { current->commits++; }

void emulated_copy(unsigned to, const void* from, int size, int real) {
  require(current->has_waited, "a copy starts before the previous kernel has ended");
  require(to % size == 0 && (size_t)from % size == 0, "a copy is misaligned");
  require(to + size <= (unsigned)shared_bytes && current->copies < 256, "a copy lies past shared memory");
  if (fault) return;
  memset(shared + to, 0xFF, size);
  current->pending[current->copies++] = {shared + to, from, size, real, current->commits};
}

void emulated_wait(int left) {
  int kept = 0;
  for (int i = 0; i < current->copies; i++) {
    const Copy copy = current->pending[i];
    if (copy.group >= current->commits - left) current->pending[kept++] = copy;
    else memset(copy.to, 0, copy.size), memcpy(copy.to, copy.from, copy.real);
  }
  current->copies = kept, current->has_published = false;
}

void emulated_publish() { current->has_published = true; }

void emulated_start_product(float* d, int columns, unsigned long long a, unsigned long long b, bool adds, bool a_across,
                            bool b_across) {
  require(current->has_published && current->products < 8, "a product starts before the copies are published");
  if (!fault) current->started[current->products++] = {d, columns, a, b, adds, a_across, b_across};
}

void emulated_await_products(int left) {
  for (int i = 0; i < current->products - left; i++) finish(current->started[i]);
  current->products = 0;
}

void emulated_load(unsigned* r, unsigned row, bool transposed) {
  require(row % 16 == 0 && row + 16 <= (unsigned)shared_bytes, "a matrix is misaligned or past shared memory");
  current->loaded = r, current->row = fault ? 0 : row, current->transposed = transposed;
  stop(AT_LOAD);
}

void emulated_multiply(float* d, const unsigned* a, const unsigned* b) {
  current->d = d, current->a = a, current->b = b;
  stop(AT_MULTIPLY);
}

float emulated_shuffle(float x, int lane) {
  current->offered = x, current->lane = lane;
  stop(AT_SHUFFLE);
  return current->taken;
}

unsigned __ballot_sync(unsigned, bool holds) {
  current->offered = holds;
  stop(AT_VOTE);
  return current->votes;
}

float emulated_widen(unsigned short bits) { return widened(bits); }
unsigned short emulated_narrow(float x) { return isnan(x) ? 0x7FFF : __builtin_bit_cast(unsigned short, (_Float16)x); }
}
