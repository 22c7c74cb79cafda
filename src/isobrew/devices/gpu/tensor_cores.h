// The instructions of sm_80 that `block_contraction.h` is written over.
// They take places in shared memory as 32-bit addresses.

// The same number. The compiler can then not merge its sum into others, which would cost registers or instructions.
INLINE unsigned settled(unsigned x) {
  asm("mov.b32 %0, %1;" : "=r"(x) : "r"(x));
  return x;
}
template <class T> INLINE const void* element(const T* start, int offset) {
  const void* found;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(found) : "r"(offset), "n"((int)sizeof(T)), "l"(start));
  return found;
}

// Starts a copy to shared memory. Unless it is `real`, it reads nothing and writes zeros.
INLINE void copy_piece(unsigned to, const unsigned short* start, int offset, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"(to), "l"(element(start, offset)), "r"(real ? 16 : 0) : "memory");
}
INLINE void copy_unit(unsigned to, const float* start, int offset, bool real) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
               ::"r"(to), "l"(element(start, offset)), "r"(real ? 4 : 0) : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all of this thread's commits but the last N.
template <int N> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(N) : "memory"); }

// Lane l points to row l % 8 of matrix l / 8. Of each 8 x 8 matrix, it gets two neighbours in row l / 4.
template <bool TRANSPOSED> INLINE void load_matrices(unsigned* r, unsigned row) {
  if (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row) : "memory");
}

// c += a b, for 16 rows, 8 columns and a depth of 16. Lane l has columns l % 4 * 2 + {0, 1} of rows l / 4 + {0, 8}.
INLINE void multiply(float* c, const unsigned* a, const unsigned* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
