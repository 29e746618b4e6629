/* Calls what `shipped.py` exports, from its standard input to its output. It is C++ too. */
#include <stdio.h>
#include <stdlib.h>

#define N 100001
#include "shipped.h"

static float *floats(size_t count) { return (float *)aligned_alloc(16, (count + 3) / 4 * 16); }

int main(void) {
    float *x = floats(N), *first = floats(N), *second = floats(64), *third = floats(4096);
    int64_t blocks = (N + shipped_softplus_BLOCK - 1) / shipped_softplus_BLOCK;
    if (fread(x, 4, N, stdin) != N) return 99;
    int status = shipped_softplus(blocks, 1, 1, x, 4 * N, first, 4 * N, N, 0.5f);
    if (!status) status = shipped_row_sums(64, 1, 1, x, 8192, 64, 32, 32, 1, second, 256, 64, 1);
    if (!status) status = shipped_matmul(2, 1, 1, x, 8192, x + 2048, 8192, third, 16384);
    fwrite(first, 4, N, stdout);
    fwrite(second, 4, 64, stdout);
    fwrite(third, 4, 4096, stdout);
    return status;
}
