// Elementwise arithmetic and reductions over strided views, and dropout.

struct Axes {
    int of[6];  // the fastest first
};

template <int lanes>
HELPER void combine_lanes(unsigned i, unsigned parts, unsigned terms, const Axes &sizes, const float *a,
                          const Axes &a_steps, const float *b, const Axes &b_steps, float *y, const Axes &y_steps,
                          float scale, float shift, int accumulate) {
    const unsigned sum = parts > 1 ? i / parts : i;
    Vector<lanes> total = filled<lanes>(0.0f);
    int in_y = 0;
    for (unsigned term = i - sum * parts; term < terms; term += parts) {
        unsigned rest = sum * terms + term;
        int in_a = 0, in_b = 0;
        in_y = 0;
#pragma unroll
        for (int axis = 0; axis < 6 && rest; axis++) {
            const unsigned size = sizes.of[axis], above = rest < size ? 0 : rest / size;
            const int index = rest - above * size;
            in_a += index * a_steps.of[axis];
            in_b += index * b_steps.of[axis];
            in_y += index * y_steps.of[axis];
            rest = above;
        }
        const Vector<lanes> first = a ? load<lanes>(a + in_a) : filled<lanes>(0.0f);
        const Vector<lanes> second = b ? load<lanes>(b + in_b) : filled<lanes>(1.0f);
        EACH_LANE total.of[lane] += first.of[lane] * second.of[lane];
    }
    EACH_LANE total.of[lane] = scale * total.of[lane] + shift;
    put(y + (parts > 1 ? i : in_y), total, accumulate);
}

// y = scale * sum(a * b) + shift, summed over the first axes, which hold `terms` values. If `parts` threads share each
// sum, y receives their partial sums as a dense array.
KERNEL combine(unsigned threads, int lanes, unsigned parts, unsigned terms, Axes sizes, const float *a, Axes a_steps,
               const float *b, Axes b_steps, float *y, Axes y_steps, float scale, float shift, int accumulate) {
    THREAD(i, threads);
    WITH_LANES(lanes, combine_lanes, i, parts, terms, sizes, a, a_steps, b, b_steps, y, y_steps, scale, shift,
               accumulate);
}

struct Mask {
    const unsigned *seeds;
    unsigned salt, threshold;
    float scale;
};

HELPER unsigned fmix32(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}

// This also serves as the backward pass, because the mask is generated again instead of stored.
KERNEL dropout(unsigned threads, Sweep s, Maps x, Maps y, Mask mask, int accumulate) {
    THREAD(i, threads);
    const Share own = share_of(s, i);
    EACH_NUMBER {
        const unsigned place = number % s.positions * s.channels + own.group;
        const bool kept = fmix32(place + fmix32(mask.seeds[number / s.positions] + mask.salt)) >= mask.threshold;
        put(at(y, s, own.group, number), kept ? *at(x, s, own.group, number) * mask.scale : 0.0f, accumulate);
    }
}
