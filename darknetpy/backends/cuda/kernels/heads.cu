// The heads' outputs.

// A channel's settings are whether it is logistic, its scale and its shift.
KERNEL squash(unsigned threads, const float *settings, unsigned channels, unsigned area, const float *x, float *y) {
    THREAD(i, threads);
    const float *own = settings + 3 * (i / area % channels);
    y[i] = own[1] * (own[0] ? sigmoid(x[i]) : x[i]) + own[2];
}

// In place, on values seen as (blocks, entries, positions). A thread takes one run of entries at one position.
KERNEL softmax(unsigned threads, const int *edges, int runs, int entries, int positions, float temperature, float *y) {
    THREAD(i, threads);
    const Place run = place_of(i, runs, positions);
    float *values = y + (run.map * entries + edges[run.y]) * positions + run.x;
    const int end = (edges[run.y + 1] - edges[run.y]) * positions;
    float largest = values[0], total = 0.0f;
    for (int at = 0; at < end; at += positions) largest = fmaxf(largest, values[at]);
    for (int at = 0; at < end; at += positions) total += values[at] = expf((values[at] - largest) / temperature);
    for (int at = 0; at < end; at += positions) values[at] /= total;
}
