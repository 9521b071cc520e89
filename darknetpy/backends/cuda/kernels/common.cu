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

// A thread that moves one float at a time cannot keep the memory busy, so it takes four where they lie side by side.
template <int lanes> struct alignas(4 * lanes) Vector { float of[lanes]; };

#define EACH_LANE _Pragma("unroll") for (int lane = 0; lane < lanes; lane++)
#define WITH_LANES(lanes, function, ...) lanes == 4 ? function<4>(__VA_ARGS__) : function<1>(__VA_ARGS__)

template <int lanes> HELPER Vector<lanes> load(const float *source) {
    return *reinterpret_cast<const Vector<lanes> *>(source);
}

template <int lanes> HELPER Vector<lanes> filled(float value) {
    Vector<lanes> result;
    EACH_LANE result.of[lane] = value;
    return result;
}

template <int lanes> HELPER void put(float *target, Vector<lanes> values, int accumulate) {
    if (accumulate) {
        const Vector<lanes> old = load<lanes>(target);
        EACH_LANE values.of[lane] += old.of[lane];
    }
    *reinterpret_cast<Vector<lanes> *>(target) = values;
}

// How threads share a batch of feature maps; sweep.py explains the fields.
struct Sweep {
    unsigned channels, groups, positions, numbers, parts;
    int lanes, channels_last;
};

struct Maps {
    float *data;
    unsigned image, group, position;  // strides
};

struct Share {
    unsigned group, part;
};

// Neighbouring threads take neighbouring values.
HELPER Share share_of(Sweep s, unsigned i) {
    return s.channels_last ? Share{i % s.groups, i / s.groups} : Share{i / s.parts, i % s.parts};
}

// `number` counts a group's positions across all images.
#define EACH_NUMBER for (unsigned number = own.part; number < s.numbers; number += s.parts)

HELPER float *at(Maps maps, unsigned group, unsigned image, unsigned position) {
    return maps.data + (image * maps.image + group * maps.group + position * maps.position);
}

HELPER float *at(Maps maps, Sweep s, unsigned group, unsigned number) {
    return at(maps, group, number / s.positions, number % s.positions);
}

// Return the sum of term(index) over every `step`th index from `first` on. Loads in a plain loop would each wait for
// the one before, and those of a batch are under way together.
template <class Term> HELPER float sum_over(unsigned first, unsigned step, unsigned end, Term term) {
    constexpr int lanes = 16;
    float total = 0.0f, batch[lanes];
    for (; first < end; first += lanes * step) {
        EACH_LANE batch[lane] = term(first + lane * step < end ? first + lane * step : first);
        EACH_LANE total += first + lane * step < end ? batch[lane] : 0.0f;
    }
    return total;
}

HELPER float strided_sum(const float *values, unsigned first, unsigned step, unsigned end) {
    return sum_over(first, step, end, [=](unsigned index) { return values[index]; });
}
