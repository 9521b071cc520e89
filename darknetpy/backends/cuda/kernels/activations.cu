// Activations and their derivatives. Where one is not differentiable, its derivative is the one Darknet uses.

struct Activated {
    float value, slope;
};

HELPER float sigmoid(float x) {
    const float small = expf(-fabsf(x));
    return (x >= 0.0f ? 1.0f : small) / (1.0f + small);
}

HELPER Activated two_slopes(float x, float left, float right) {
    const float slope = x > 0.0f ? right : left;
    return {slope * x, slope};
}

HELPER Activated clipped(float x, float low, float high, float inside, float outside, float shift) {
    const float middle = x < low ? low : x > high ? high : x;
    return {inside * middle + outside * (x - middle) + shift, x > low && x < high ? inside : outside};
}

HELPER Activated exponential(float x, float left, float right) {
    if (x >= 0.0f) return {right * x, right};
    const float curve = left * expm1f(x);
    return {curve, curve + left};
}

// `left` is the slope of the ReLU family for x < 0.
HELPER Activated activated(int activation, float left, float x) {
    if (activation <= RELIE) return two_slopes(x, left, 1.0f);  // LINEAR, RELU and LEAKY too, without a jump
    switch (activation) {
    case RAMP:
        return two_slopes(x, 0.1f, 1.1f);
    case RELU6:
        return clipped(x, 0.0f, 6.0f, 1.0f, 0.0f, 0.0f);
    case HARDTAN:
        return clipped(x, -1.0f, 1.0f, 1.0f, 0.0f, 0.0f);
    case LHTAN:
        return clipped(x, 0.0f, 1.0f, 1.0f, 0.001f, 0.0f);
    case PLSE:
        return clipped(x, -4.0f, 4.0f, 0.125f, 0.01f, 0.5f);
    case STAIR: {
        const float level = floorf(0.5f * x), rising = floorf(x) - 2.0f * level;
        return {level + rising * (x - floorf(x)), rising};
    }
    case LOGISTIC: {
        const float y = sigmoid(x);
        return {y, y * (1.0f - y)};
    }
    case LOGGY: {
        const float y = tanhf(0.5f * x);
        return {y, 0.5f * (1.0f - y * y)};
    }
    case TANH: {
        const float y = tanhf(x);
        return {y, 1.0f - y * y};
    }
    case ELU:
        return exponential(x, 1.0f, 1.0f);
    case SELU:
        return exponential(x, 1.0507f * 1.6732f, 1.0507f);
    case GELU: {
        const float gate = tanhf(0.797885f * x + 0.035677f * x * x * x);
        const float steepness = 0.797885f + 3.0f * 0.035677f * x * x;
        return {0.5f * x * (1.0f + gate), 0.5f * (1.0f + gate + x * (1.0f - gate * gate) * steepness)};
    }
    case SWISH: {
        const float gate = sigmoid(x);
        return {x * gate, gate + x * gate * (1.0f - gate)};
    }
    case MISH: {  // tanh(log(1 + e)) = n / (n + 2)
        const float e = expf(fminf(x, 20.0f)), n = e * (e + 2.0f), r = 1.0f / (n + 2.0f);
        return {x * (n * r), n * r + 4.0f * x * (e * r) * ((e + 1.0f) * r)};
    }
    case HARD_SIGMOID:
        return clipped(x, -3.0f, 3.0f, 1.0f / 6.0f, 0.0f, 0.5f);
    case HARD_SWISH: {
        const float gate = fminf(fmaxf(x + 3.0f, 0.0f), 6.0f) / 6.0f;
        return {x * gate, fabsf(x) < 3.0f ? gate + x / 6.0f : gate};
    }
    default: {  // HARD_MISH
        const float gate = fminf(fmaxf(0.5f * x + 1.0f, 0.0f), 1.0f);
        return {x * gate, x > -2.0f && x <= 0.0f ? x + 1.0f : gate};
    }
    }
}
