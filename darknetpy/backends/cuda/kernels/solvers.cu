// Passes over the arenas. An update is one pass, which also clears the gradients. updates.py has the formulas.

struct Rule {
    int method;
    float rate, scale, decay;
    int l1;
    float mu;
    float fade, square_fade;  // 1 - mu and 1 - rho, which are too inexact if taken in float32
    float epsilon;
};

HELPER float momentum_step(Rule rule, float *m, float g) {
    *m = *m * rule.mu + (rule.method == DARKNET ? g : g * rule.rate);
    if (rule.method == NESTEROV) return g * rule.rate + *m * rule.mu;
    return rule.method == DARKNET ? *m * rule.rate : *m;
}

HELPER float adaptive_step(Rule rule, float *momentum, float *squares, unsigned i, float g) {
    const float s = squares[i] += rule.method == ADAGRAD ? g * g : (g * g - squares[i]) * rule.square_fade;
    if (rule.method == ADADELTA) {
        const float d = g * sqrtf((momentum[i] + rule.epsilon) / (s + rule.epsilon));
        momentum[i] += (d * d - momentum[i]) * rule.fade;
        return d * rule.rate;
    }
    if (rule.method == ADAM) g = momentum[i] += (g - momentum[i]) * rule.fade;
    return g * rule.rate / (sqrtf(s) + rule.epsilon);
}

// The arenas that the method keeps no history in are null.
KERNEL update(unsigned threads, float *values, float *gradients, float *momentum, float *squares, Rule rule) {
    THREAD(i, threads);
    const float value = values[i], pull = rule.l1 ? (value > 0.0f) - (value < 0.0f) : value;
    const float g = gradients[i] * rule.scale + pull * rule.decay;
    values[i] = value - (squares ? adaptive_step(rule, momentum, squares, i, g) : momentum_step(rule, momentum + i, g));
    gradients[i] = 0.0f;
}

KERNEL blend(unsigned threads, float *target, const float *source, float share) {
    THREAD(i, threads);
    target[i] = share == 1.0f || source[i] == target[i] ? source[i] : target[i] + (source[i] - target[i]) * share;
}
