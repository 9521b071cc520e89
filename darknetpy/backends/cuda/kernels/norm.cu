// Compute activation(scales * inv_std * (x - mean) + biases) per channel, and batch norm's statistics.
//
// Each thread writes two partial sums for its channels, in an array of shape (parts, 2, channels).

struct ScaleBiasActivation {
    const float *mean, *inv_std;  // null without batch norm
    const float *scales, *biases;  // either may be null
    int activation;
    float slope;
};

struct Norm {
    float *mean, *variance;  // the rolling statistics
    float inner_epsilon, outer_epsilon, momentum;
};

template <int lanes> HELPER Vector<lanes> of_group(Sweep s, Share own, const float *channels, float absent) {
    if (!channels) return filled<lanes>(absent);
    return s.channels_last ? load<lanes>(channels + own.group * lanes) : filled<lanes>(channels[own.group]);
}

template <int lanes> HELPER void put_sum(Sweep s, Share own, float *sums, int which, Vector<lanes> values) {
    float *channels = sums + (2 * own.part + which) * s.channels, total = 0.0f;
    if (s.channels_last) return put(channels + own.group * lanes, values, false);
    EACH_LANE total += values.of[lane];
    channels[own.group] = total;
}

// What a thread keeps in registers about its channels.
template <int lanes> struct Transform {
    Vector<lanes> mean, factor, bias;

    __device__ Transform(Sweep s, Share own, ScaleBiasActivation p)
        : mean(of_group<lanes>(s, own, p.mean, 0.0f)), factor(of_group<lanes>(s, own, p.inv_std, 1.0f)),
          bias(of_group<lanes>(s, own, p.biases, 0.0f)) {
        const Vector<lanes> scale = of_group<lanes>(s, own, p.scales, 1.0f);
        EACH_LANE factor.of[lane] *= scale.of[lane];
    }

    __device__ Activated activate(ScaleBiasActivation p, int lane, float x) const {
        return activated(p.activation, p.slope, (x - mean.of[lane]) * factor.of[lane] + bias.of[lane]);
    }
};

template <int lanes> HELPER void apply(Sweep s, Share own, Maps x, Maps y, Maps residual, ScaleBiasActivation p) {
    const Transform<lanes> transform(s, own, p);
    EACH_NUMBER {
        const Vector<lanes> input = load<lanes>(at(x, s, own.group, number));
        Vector<lanes> output = residual.data ? load<lanes>(at(residual, s, own.group, number)) : filled<lanes>(0.0f);
        EACH_LANE output.of[lane] += transform.activate(p, lane, input.of[lane]).value;
        put(at(y, s, own.group, number), output, false);
    }
}

// `residual` is added after the activation, and may be null.
KERNEL apply_activation(unsigned threads, Sweep s, Maps x, Maps y, Maps residual, ScaleBiasActivation p) {
    THREAD(i, threads);
    WITH_LANES(s.lanes, apply, s, share_of(s, i), x, y, residual, p);
}

// The moments are taken about one of the channel's values, which keeps the variance accurate when the mean is large.
// That origin is a median of three, because an outlier would be as bad an origin as 0.
HELPER float origin_of(Sweep s, Maps x, unsigned group, int lane) {
    const float a = at(x, s, group, s.numbers * 2ull / 7)[lane], b = at(x, s, group, s.numbers * 4ull / 7)[lane];
    return fmaxf(fminf(a, b), fminf(fmaxf(a, b), at(x, s, group, s.numbers * 6ull / 7)[lane]));
}

template <int lanes> HELPER void moments(Sweep s, Share own, Maps x, float *origins, float *sums) {
    Vector<lanes> origin, total = filled<lanes>(0.0f), squares = total;
    EACH_LANE origin.of[lane] = origin_of(s, x, own.group, s.channels_last ? lane : 0);
    if (!own.part) EACH_LANE origins[s.channels_last ? own.group * lanes + lane : own.group] = origin.of[lane];
#pragma unroll 4
    EACH_NUMBER {
        const Vector<lanes> input = load<lanes>(at(x, s, own.group, number));
        EACH_LANE {
            const float distance = input.of[lane] - origin.of[lane];
            total.of[lane] += distance;
            squares.of[lane] += distance * distance;
        }
    }
    put_sum(s, own, sums, 0, total);
    put_sum(s, own, sums, 1, squares);
}

KERNEL sum_moments(unsigned threads, Sweep s, Maps x, float *origins, float *sums) {
    THREAD(i, threads);
    WITH_LANES(s.lanes, moments, s, share_of(s, i), x, origins, sums);
}

// Reduce an array of partial sums to one with fewer parts.
KERNEL merge_sums(unsigned threads, const float *sums, unsigned size, float *merged) {
    THREAD(i, threads);
    merged[i] = strided_sum(sums, i, threads, size);
}

// If `sums` is null, use the rolling statistics. Otherwise `means` holds the origins at first.
// `variance_scale` scales the gradient that flows via the variance.
KERNEL finish_statistics(unsigned channels, Norm norm, const float *sums, unsigned size, unsigned count, float *means,
                         float *inv_stds, float *variance_scale) {
    THREAD(channel, channels);
    const float divisor = count > 1 ? count - 1 : 1;
    float mean = norm.mean[channel], variance = norm.variance[channel];
    if (sums) {
        const float total = strided_sum(sums, channel, 2 * channels, size), offset = total / count;
        const float spread = strided_sum(sums, channels + channel, 2 * channels, size) - total * offset;
        mean = means[channel] + offset;
        variance = spread < 0.0f ? 0.0f : spread / divisor;
        norm.mean[channel] += norm.momentum * (mean - norm.mean[channel]);
        norm.variance[channel] += norm.momentum * (variance - norm.variance[channel]);
    }
    const float root = sqrtf(variance + norm.inner_epsilon);
    means[channel] = mean;
    inv_stds[channel] = 1.0f / (root + norm.outer_epsilon);
    variance_scale[channel] = 1.0f / (divisor * (root > 0.0f ? root : 1.0f));
}

template <int lanes> HELPER void gradients(Sweep s, Share own, Maps x, Maps dy, ScaleBiasActivation p, float *sums) {
    const Transform<lanes> transform(s, own, p);
    Vector<lanes> total = filled<lanes>(0.0f), weighted = total;
    EACH_NUMBER {
        const Vector<lanes> input = load<lanes>(at(x, s, own.group, number));
        const Vector<lanes> above = load<lanes>(at(dy, s, own.group, number));
        EACH_LANE {
            const float g = above.of[lane] * transform.activate(p, lane, input.of[lane]).slope;
            total.of[lane] += g;
            weighted.of[lane] += g * (input.of[lane] - transform.mean.of[lane]);
        }
    }
    put_sum(s, own, sums, 0, total);
    put_sum(s, own, sums, 1, weighted);
}

KERNEL sum_gradients(unsigned threads, Sweep s, Maps x, Maps dy, ScaleBiasActivation p, float *sums) {
    THREAD(i, threads);
    WITH_LANES(s.lanes, gradients, s, share_of(s, i), x, dy, p, sums);
}

// Add to the gradients of the biases and the scales, and write the two terms that the batch's statistics take from
// the input's gradient. Any of the three may be null.
KERNEL finish_gradients(unsigned channels, const float *sums, unsigned size, unsigned count, const float *inv_stds,
                        const float *variance_scale, float *d_biases, float *d_scales, float *terms) {
    THREAD(channel, channels);
    const float total = strided_sum(sums, channel, 2 * channels, size), inv_std = inv_stds ? inv_stds[channel] : 1.0f;
    const float weighted = strided_sum(sums, channels + channel, 2 * channels, size) * inv_std;
    if (d_biases) d_biases[channel] += total;
    if (d_scales) d_scales[channel] += weighted;
    if (!terms) return;
    terms[channel] = total / count;
    terms[channels + channel] = weighted * variance_scale[channel];
}

template <int lanes>
HELPER void apply_backward(Sweep s, Share own, Maps x, Maps dy, Maps dx, ScaleBiasActivation p, const float *terms,
                           int accumulate) {
    const Transform<lanes> transform(s, own, p);
    const Vector<lanes> via_mean = of_group<lanes>(s, own, terms, 0.0f);
    const Vector<lanes> via_variance = of_group<lanes>(s, own, terms ? terms + s.channels : terms, 0.0f);
    EACH_NUMBER {
        const Vector<lanes> input = load<lanes>(at(x, s, own.group, number));
        Vector<lanes> g = load<lanes>(at(dy, s, own.group, number));
        EACH_LANE {
            float value = g.of[lane] * transform.activate(p, lane, input.of[lane]).slope;
            if (terms) value -= via_mean.of[lane] + (input.of[lane] - transform.mean.of[lane]) * via_variance.of[lane];
            g.of[lane] = value * transform.factor.of[lane];
        }
        put(at(dx, s, own.group, number), g, accumulate);
    }
}

KERNEL apply_activation_backward(unsigned threads, Sweep s, Maps x, Maps dy, Maps dx, ScaleBiasActivation p,
                                 const float *terms, int accumulate) {
    THREAD(i, threads);
    WITH_LANES(s.lanes, apply_backward, s, share_of(s, i), x, dy, dx, p, terms, accumulate);
}
