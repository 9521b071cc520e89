// Optimizer kernels. A step is one pass over the arenas, which also zeroes the gradients. updates.py has the formulas.

struct Rule {
    int method;
    float lr, scale, decay;
    int l1;
    float mu;
    float one_minus_mu, one_minus_rho;  // computed on the host, because float32 would lose digits
    float epsilon;
};

HELPER float regularized(Rule rule, float value) { return rule.l1 ? (value > 0.0f) - (value < 0.0f) : value; }

HELPER float momentum_step(Rule rule, float *m, float g) {
    *m = *m * rule.mu + (rule.method == DARKNET ? g : g * rule.lr);
    if (rule.method == NESTEROV) return g * rule.lr + *m * rule.mu;
    return rule.method == DARKNET ? *m * rule.lr : *m;
}

HELPER float adaptive_step(Rule rule, float *momentum, float *squares, unsigned i, float g) {
    const float s = squares[i] += rule.method == ADAGRAD ? g * g : (g * g - squares[i]) * rule.one_minus_rho;
    if (rule.method == ADADELTA) {
        const float d = g * sqrtf((momentum[i] + rule.epsilon) / (s + rule.epsilon));
        momentum[i] += (d * d - momentum[i]) * rule.one_minus_mu;
        return d * rule.lr;
    }
    if (rule.method == ADAM) g = momentum[i] += (g - momentum[i]) * rule.one_minus_mu;
    return g * rule.lr / (sqrtf(s) + rule.epsilon);
}

// `momentum` or `squares` is null if the method does not use it.
KERNEL update(unsigned threads, float *values, float *gradients, float *momentum, float *squares, Rule rule) {
    THREAD(i, threads);
    const float value = values[i], g = gradients[i] * rule.scale + regularized(rule, value) * rule.decay;
    values[i] = value - (squares ? adaptive_step(rule, momentum, squares, i, g) : momentum_step(rule, momentum + i, g));
    gradients[i] = 0.0f;
}

KERNEL lerp_arenas(unsigned threads, float *target, const float *source, float weight) {
    THREAD(i, threads);
    target[i] = weight == 1.0f || source[i] == target[i] ? source[i] : target[i] + (source[i] - target[i]) * weight;
}
