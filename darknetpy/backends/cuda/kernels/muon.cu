// The step of Muon, which muon.py defines. Each block of filters has square matrices of its own, of `side` rows.

struct Blocks {
    const unsigned *places;  // three for each block: its start in the arenas, its depth and its number of filters
    const float *multipliers;  // two for each: of the learning rate, and of the decay
    unsigned side, max_depth;
};

// Where a thread has one weight, each block gets this many threads, of which a smaller block leaves some idle.
HELPER unsigned weights_per_block(Blocks blocks) { return blocks.side * blocks.max_depth; }

// Update the momentum, and replace each gradient by the direction U.
KERNEL muon_direction(unsigned threads, Blocks blocks, const float *values, float *gradients, float *momentum,
                      Rule rule) {
    THREAD(i, threads);
    const unsigned block = i / weights_per_block(blocks), *place = blocks.places + 3 * block;
    const unsigned own = i % weights_per_block(blocks), at = place[0] + own;
    if (own >= place[1] * place[2]) return;
    const float decay = rule.decay * blocks.multipliers[2 * block + 1];
    const float g = gradients[at] * rule.scale + regularized(rule, values[at]) * decay;
    momentum[at] = momentum[at] * rule.mu + g;
    gradients[at] = momentum[at] * rule.mu + g;
}

KERNEL muon_gram(unsigned threads, Blocks blocks, const float *directions, float *gram) {
    THREAD(i, threads);
    const unsigned *place = blocks.places + 3 * (i / (blocks.side * blocks.side)), depth = place[1];
    const unsigned row = i / blocks.side % blocks.side, column = i % blocks.side;
    const float *a = directions + place[0] + row * depth, *b = directions + place[0] + column * depth;
    float total = 0.0f;
    if (row < place[2] && column < place[2])
        for (unsigned k = 0; k < depth; k++) total += a[k] * b[k];
    gram[i] = total;
}

// A thread has one block. It divides G by its norm, and starts Q as the matching multiple of the identity.
KERNEL muon_normalize(unsigned threads, unsigned side, float *gram, float *q, float min_norm) {
    THREAD(i, threads);
    float squares = 0.0f;
    gram += i * side * side;
    for (unsigned k = 0; k < side * side; k++) squares += gram[k] * gram[k];
    const float norm = sqrtf(squares) + min_norm;
    for (unsigned k = 0; k < side * side; k++) {
        gram[k] /= norm;
        q[i * side * side + k] = k % (side + 1) ? 0.0f : 1.0f / sqrtf(norm);
    }
}

// Set target = a I + b x + c x y.
KERNEL muon_product(unsigned threads, unsigned side, float *target, const float *x, const float *y, float a,
                    float b, float c) {
    THREAD(i, threads);
    const unsigned column = i % side, start = i - i % (side * side);
    float total = 0.0f;
    for (unsigned k = 0; k < side; k++) total += x[i - column + k] * y[start + k * side + column];
    target[i] = (i / side % side == column ? a : 0.0f) + b * x[i] + c * total;
}

KERNEL muon_apply(unsigned threads, Blocks blocks, float *values, const float *directions, const float *q, float lr) {
    THREAD(i, threads);
    const unsigned block = i / weights_per_block(blocks), *place = blocks.places + 3 * block;
    const unsigned own = i % weights_per_block(blocks), depth = place[1];
    if (own >= depth * place[2]) return;
    const float *row = q + (block * blocks.side + own / depth) * blocks.side;
    const float *column = directions + place[0] + own % depth;
    float total = 0.0f;
    for (unsigned k = 0; k < place[2]; k++) total += row[k] * column[k * depth];
    values[place[0] + own] -= lr * blocks.multipliers[2 * block] * total;
}

KERNEL muon_clear(unsigned threads, Blocks blocks, float *gradients) {
    THREAD(i, threads);
    const unsigned *place = blocks.places + 3 * (i / weights_per_block(blocks)), own = i % weights_per_block(blocks);
    if (own < place[1] * place[2]) gradients[place[0] + own] = 0.0f;
}
