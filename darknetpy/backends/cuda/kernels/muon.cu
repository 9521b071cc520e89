// The step of Muon, which muon.py defines. Each block of filters has square matrices of its own, of `side` rows.

struct Blocks {
    const unsigned *places;  // three for each block: its start in the arenas, its depth and its number of filters
    const float *multipliers;  // two for each: of the learning rate, and of the decay
    unsigned side, max_depth;
};

// Where a thread has one weight, each block gets this many threads, of which a smaller block leaves some idle.
HELPER unsigned weights_per_block(Blocks blocks) { return blocks.side * blocks.max_depth; }

// Update the momentum, and replace each gradient by the direction U. `columns` gets a transposed copy, from which
// neighbouring threads of `muon_gram` read neighbouring values.
KERNEL muon_direction(unsigned threads, Blocks blocks, const float *values, float *gradients, float *momentum,
                      float *columns, Rule rule) {
    THREAD(i, threads);
    const unsigned block = i / weights_per_block(blocks), *place = blocks.places + 3 * block;
    const unsigned own = i % weights_per_block(blocks), at = place[0] + own;
    if (own >= place[1] * place[2]) return;
    const float decay = rule.decay * blocks.multipliers[2 * block + 1];
    const float g = gradients[at] * rule.scale + regularized(rule, values[at]) * decay;
    momentum[at] = momentum[at] * rule.mu + g;
    gradients[at] = columns[i - own + own % place[1] * blocks.side + own / place[1]] = momentum[at] * rule.mu + g;
}

KERNEL muon_gram(unsigned threads, Blocks blocks, const float *columns, float *gram) {
    THREAD(i, threads);
    const unsigned block = i / (blocks.side * blocks.side), *place = blocks.places + 3 * block;
    const unsigned row = i / blocks.side % blocks.side, column = i % blocks.side, end = place[1] * blocks.side;
    const float *own = columns + block * weights_per_block(blocks);
    const auto product = [=](unsigned k) { return own[k + row] * own[k + column]; };
    gram[i] = row < place[2] && column < place[2] ? sum_over(0, blocks.side, end, product) : 0.0f;
}

// Divide G by its norm, and start Q as the matching multiple of the identity. G is symmetric, so the square of its
// norm is the trace of its square.
KERNEL muon_normalize(unsigned threads, unsigned side, float *gram, const float *square, float *q, float min_norm) {
    THREAD(i, threads);
    const unsigned own = i % (side * side);
    const float norm = sqrtf(strided_sum(square + i - own, 0, side + 1, side * side)) + min_norm;
    gram[i] /= norm;
    q[i] = own % (side + 1) ? 0.0f : 1.0f / sqrtf(norm);
}

// Set target = a I + b x + c x y.
KERNEL muon_product(unsigned threads, unsigned side, float *target, const float *x, const float *y, float a,
                    float b, float c) {
    THREAD(i, threads);
    const unsigned column = i % side, start = i - i % (side * side);
    const auto product = [=](unsigned k) { return x[i - column + k] * y[start + k * side + column]; };
    const float total = sum_over(0, 1, side, product);
    target[i] = (i / side % side == column ? a : 0.0f) + b * x[i] + c * total;
}

KERNEL muon_apply(unsigned threads, Blocks blocks, float *values, const float *directions, const float *q, float lr) {
    THREAD(i, threads);
    const unsigned block = i / weights_per_block(blocks), *place = blocks.places + 3 * block;
    const unsigned own = i % weights_per_block(blocks), depth = place[1];
    if (own >= depth * place[2]) return;
    const float *row = q + (block * blocks.side + own / depth) * blocks.side;
    const float *column = directions + place[0] + own % depth;
    const float total = sum_over(0, 1, place[2], [=](unsigned k) { return row[k] * column[k * depth]; });
    values[place[0] + own] -= lr * blocks.multipliers[2 * block] * total;
}

KERNEL muon_clear(unsigned threads, Blocks blocks, float *gradients) {
    THREAD(i, threads);
    const unsigned *place = blocks.places + 3 * (i / weights_per_block(blocks)), own = i % weights_per_block(blocks);
    if (own < place[1] * place[2]) gradients[place[0] + own] = 0.0f;
}
