// The activations of the heads.

// `settings` holds three floats per channel: whether it is logistic, its scale and its shift.
KERNEL head_activation(unsigned threads, const float *settings, unsigned channels, unsigned area,
                       const float *x, float *y) {
    THREAD(i, threads);
    const float *own = settings + 3 * (i / area % channels);
    y[i] = own[1] * (own[0] ? sigmoid(x[i]) : x[i]) + own[2];
}

// Works in place on y, viewed as (blocks, entries, positions). A thread takes one group of entries at one position.
KERNEL softmax(unsigned threads, const int *edges, int groups, int entries, int positions, float temperature,
               float *y) {
    THREAD(i, threads);
    const Position group = position_of(i, groups, positions);
    float *values = y + (group.map * entries + edges[group.y]) * positions + group.x;
    const int end = (edges[group.y + 1] - edges[group.y]) * positions;
    float largest = values[0], total = 0.0f;
    for (int at = 0; at < end; at += positions) largest = fmaxf(largest, values[at]);
    for (int at = 0; at < end; at += positions) total += values[at] = expf((values[at] - largest) / temperature);
    for (int at = 0; at < end; at += positions) values[at] /= total;
}
