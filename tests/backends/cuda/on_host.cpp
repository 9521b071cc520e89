// Lets the kernels' source compile for the host. A launch is a loop over the threads, in either direction.
#include <cmath>
#include <cstring>
#include <utility>

using std::isfinite;

#define __global__
#define __device__
static struct { unsigned x; } blockIdx, blockDim, threadIdx;

template <class Value> Value unpacked(void *pointer) {
    Value value;
    std::memcpy(&value, pointer, sizeof value);
    return value;
}

static float __int_as_float(int bits) { return unpacked<float>(&bits); }
static int __float_as_int(float value) { return unpacked<int>(&value); }

template <auto kernel, class... Values, std::size_t... index>
void each_thread(unsigned blocks, unsigned size, int backwards, void **pointers, void (*)(Values...),
                 std::index_sequence<index...>) {
    [&](Values... values) {
        blockDim.x = size;
        for (unsigned block = 0; block < blocks; block++) {
            blockIdx.x = backwards ? blocks - 1 - block : block;
            for (unsigned thread = 0; thread < size; thread++) {
                threadIdx.x = backwards ? size - 1 - thread : thread;
                kernel(values...);
            }
        }
    }(unpacked<Values>(pointers[index])...);
}

template <class... Values> auto indices(void (*)(Values...)) { return std::index_sequence_for<Values...>(); }

template <class... Values> int measure(int *sizes, void (*)(Values...)) {
    ((*sizes++ = sizeof(Values)), ...);
    return sizeof...(Values);
}

#define EXPORT(kernel)                                                                             \
    extern "C" void run_##kernel(unsigned blocks, unsigned size, int backwards, void **pointers) { \
        each_thread<kernel>(blocks, size, backwards, pointers, kernel, indices(kernel));           \
    }                                                                                              \
    extern "C" int sizes_##kernel(int *sizes) { return measure(sizes, kernel); }
