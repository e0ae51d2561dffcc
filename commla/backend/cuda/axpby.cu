// target = alpha source + beta target, for a table of boxes; axpby.py describes the table.
// Its first lines define SOURCE_REAL, SOURCE_PARTS, TARGET_REAL, TARGET_PARTS, TILE and PASSES.

typedef long long Word;

template <typename Real, int PARTS>
struct alignas(sizeof(Real) * PARTS) Entry {
    Real part[PARTS];
};
typedef Entry<SOURCE_REAL, SOURCE_PARTS> Source;
typedef Entry<TARGET_REAL, TARGET_PARTS> Target;
typedef decltype(SOURCE_REAL() + TARGET_REAL()) Real;

struct Axis { Word stride, indices; };
struct Side { Word address; Axis fast, slow; };
// The fast axis is the rows, unless flipped. A staircase lists each column's first row at `tops`.
struct Box { Word first_tile, fast_size, slow_size, transposing, flipped, tops; Side source, target; };

struct Number { Real re, im; };

// In bytes: the listed indices, or one run.
__device__ inline Word offset(const Word* table, const Axis& axis, unsigned i) {
    return (axis.indices ? table[axis.indices + i] : Word(i)) * axis.stride;
}

template <typename E>
__device__ inline E* entry(const Word* table, const Side& side, unsigned i, unsigned j) {
    return (E*)(side.address + offset(table, side.fast, i) + offset(table, side.slow, j));
}

template <typename R, int PARTS>
__device__ inline Number widened(const Entry<R, PARTS> x) {
    return {Real(x.part[0]), PARTS == 2 ? Real(x.part[PARTS - 1]) : Real(0)};
}

// A real factor scales the parts separately, so that an infinity in one makes no NaN in the other.
__device__ inline Number times(Number x, Real re, Real im) {
    if (im == 0) return {x.re * re, x.im * re};
    return {x.re * re - x.im * im, x.re * im + x.im * re};
}

// A block of TILE x (TILE / PASSES) threads moves one tile. It reads along the source's memory
// and writes along the target's, so a transposing copy is as well coalesced as a plain one.
extern "C" __global__ void axpby(const Word* table, int count, int conjugate, double alpha_re,
                                   double alpha_im, double beta_re, double beta_im) {
    __shared__ Source tile[TILE][TILE + 1];

    const Box* boxes = (const Box*)table;
    int low = 0, high = count;
    while (high - low > 1) {
        const int middle = (low + high) / 2;
        if (boxes[middle].first_tile <= blockIdx.x) low = middle;
        else high = middle;
    }
    const Box& box = boxes[low];
    const unsigned m = box.fast_size, n = box.slow_size;
    const unsigned number = blockIdx.x - box.first_tile, tiles_down = (m + TILE - 1) / TILE;
    const unsigned top = number % tiles_down * TILE, left = number / tiles_down * TILE;

    const Side source = box.source;
    const bool transposing = box.transposing;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
        const unsigned y = threadIdx.y + pass * (TILE / PASSES);
        const unsigned i = transposing ? y : threadIdx.x, j = transposing ? threadIdx.x : y;
        if (top + i < m && left + j < n)
            tile[j][i] = *entry<Source>(table, source, top + i, left + j);
    }
    __syncthreads();

    const Side target = box.target;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
        const unsigned i = threadIdx.x, j = threadIdx.y + pass * (TILE / PASSES);
        if (top + i >= m || left + j >= n) continue;
        const Word row = box.flipped ? left + j : top + i, column = box.flipped ? top + i : left + j;
        if (box.tops && row < table[box.tops + column]) continue;
        Target* place = entry<Target>(table, target, top + i, left + j);
        Number value = widened(tile[j][i]);
        if (conjugate) value.im = -value.im;
        // CuPy compiles with -ftz, under which even a product with one would lose subnormals.
        if (alpha_re == 0 && alpha_im == 0) value = {0, 0};
        else if (alpha_re != 1 || alpha_im != 0) value = times(value, alpha_re, alpha_im);
        if (beta_re != 0 || beta_im != 0) {
            const Number kept = times(widened(*place), beta_re, beta_im);
            value = {value.re + kept.re, value.im + kept.im};
        }
        Target result;
        result.part[TARGET_PARTS - 1] = value.im;  // overwritten next, if the target is real
        result.part[0] = value.re;
        *place = result;
    }
}
