// Elementwise arithmetic and reductions over strided views, and dropout.

struct Axes {
    int of[6];  // the fastest first
};

// y = scale * sum(a * b) + shift, summed over the first axes, which hold `terms` values. If `parts` threads share each
// sum, y receives their partial sums as a dense array.
KERNEL combine(unsigned threads, unsigned parts, unsigned terms, Axes sizes, const float *a, Axes a_steps,
               const float *b, Axes b_steps, float *y, Axes y_steps, float scale, float shift, int accumulate) {
    THREAD(i, threads);
    const unsigned sum = parts > 1 ? i / parts : i;
    float total = 0.0f;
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
        if (a) total += b ? a[in_a] * b[in_b] : a[in_a];
    }
    put(y + (parts > 1 ? i : in_y), scale * total + shift, accumulate);
}

KERNEL add(unsigned threads, const float *a, const float *b, float *y) {
    THREAD(i, threads);
    y[i] = a[i] + b[i];
}

struct Mask {
    const unsigned *seeds;
    unsigned salt, threshold;
    float scale;
    unsigned channels, area;
};

HELPER unsigned fmix32(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}

// This also serves as the backward pass, because the mask is generated again instead of stored.
KERNEL dropout(unsigned threads, Mask mask, const float *x, float *y, int accumulate) {
    THREAD(i, threads);
    const unsigned map = i / mask.area, place = i % mask.area * mask.channels + map % mask.channels;
    const bool kept = fmix32(place + fmix32(mask.seeds[map / mask.channels] + mask.salt)) >= mask.threshold;
    put(y + i, kept ? x[i] * mask.scale : 0.0f, accumulate);
}
