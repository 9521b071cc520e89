// The activations of the heads.

// `settings` holds three floats per channel: whether it is logistic, its scale and its shift.
KERNEL head_activation(unsigned threads, Sweep s, Maps x, Maps y, const float *settings) {
    THREAD(i, threads);
    const Share own = share_of(s, i);
    const float *channel = settings + 3 * own.group, logistic = channel[0], scale = channel[1], shift = channel[2];
    EACH_NUMBER {
        const float value = *at(x, s, own.group, number);
        *at(y, s, own.group, number) = scale * (logistic ? sigmoid(value) : value) + shift;
    }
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
