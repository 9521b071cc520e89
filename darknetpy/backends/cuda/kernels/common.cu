// Each thread writes values that no other touches. There are no barriers and no atomics, so results never depend on
// the order of threads, and the same source runs as a plain loop in the tests.
//
// compiler.py reads the structs and kernel signatures from this source, so use only int, unsigned, float and pointers.

#define KERNEL extern "C" __global__ void
#define HELPER static __device__ inline
#define THREAD(i, threads)                                      \
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x; \
    if (i >= threads) return

// Read the old value only when accumulating, because uninitialised memory may hold NaN.
HELPER void put(float *target, float value, int accumulate) { *target = accumulate ? *target + value : value; }
