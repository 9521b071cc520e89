// Compute activation(scales * inv_std * (x - mean) + biases) per channel, and batch norm's statistics.

struct ScaleBiasActivation {
    const float *mean, *inv_std;  // null without batch norm
    const float *scales, *biases;  // either may be null
    unsigned channels, area;
    int activation;
    float slope;
};

struct Norm {
    float *mean, *variance;  // the rolling statistics
    float inner_epsilon, outer_epsilon, momentum;
};

HELPER float normalized(ScaleBiasActivation p, unsigned channel, float x) {
    return p.mean ? (x - p.mean[channel]) * p.inv_std[channel] : x;
}

HELPER Activated activate_channel(ScaleBiasActivation p, unsigned channel, float normal) {
    const float z = (p.scales ? p.scales[channel] * normal : normal) + (p.biases ? p.biases[channel] : 0.0f);
    return activated(p.activation, p.slope, z);
}

// Return the NCHW offset of a channel's value `number`, counted across all images.
HELPER unsigned in_channel(unsigned channel, unsigned number, unsigned channels, unsigned area) {
    return number + (number / area * (channels - 1) + channel) * area;
}

KERNEL apply_activation(unsigned threads, ScaleBiasActivation p, const float *x, float *y) {
    THREAD(i, threads);
    const unsigned channel = i / p.area % p.channels;
    y[i] = activate_channel(p, channel, normalized(p, channel, x[i])).value;
}

// The moments are taken about one of the channel's values, which keeps the variance accurate when the mean is large.
// That origin is a median of three, because an outlier would be as bad an origin as 0.
HELPER float origin_of(const float *x, unsigned channel, unsigned count, unsigned channels, unsigned area) {
    const float a = x[in_channel(channel, count * 2ull / 7, channels, area)];
    const float b = x[in_channel(channel, count * 4ull / 7, channels, area)];
    const float c = x[in_channel(channel, count * 6ull / 7, channels, area)];
    return fmaxf(fminf(a, b), fminf(fmaxf(a, b), c));
}

KERNEL sum_moments(unsigned threads, unsigned parts, unsigned count, const float *x, unsigned channels, unsigned area,
                   float *sums) {
    THREAD(i, threads);
    const unsigned channel = i / parts;
    const float origin = origin_of(x, channel, count, channels, area);
    float total = 0.0f, squares = 0.0f;
    for (unsigned number = i % parts; number < count; number += parts) {
        const float distance = x[in_channel(channel, number, channels, area)] - origin;
        total += distance;
        squares += distance * distance;
    }
    sums[i] = total;
    sums[threads + i] = squares;
}

// If `moments` is null, use the rolling statistics. `variance_scale` scales the gradient that flows via the variance.
KERNEL finish_statistics(unsigned channels, Norm norm, const float *x, unsigned area, const float *moments,
                         unsigned count, float *means, float *inv_stds, float *variance_scale) {
    THREAD(channel, channels);
    const float divisor = count > 1 ? count - 1 : 1;
    float mean = norm.mean[channel], variance = norm.variance[channel];
    if (moments) {
        const float offset = moments[channel] / count, spread = moments[channels + channel] - moments[channel] * offset;
        mean = origin_of(x, channel, count, channels, area) + offset;
        variance = spread < 0.0f ? 0.0f : spread / divisor;
        norm.mean[channel] += norm.momentum * (mean - norm.mean[channel]);
        norm.variance[channel] += norm.momentum * (variance - norm.variance[channel]);
    }
    const float root = sqrtf(variance + norm.inner_epsilon);
    means[channel] = mean;
    inv_stds[channel] = 1.0f / (root + norm.outer_epsilon);
    variance_scale[channel] = 1.0f / (divisor * (root > 0.0f ? root : 1.0f));
}

// Write partial sums of the biases' gradients, then of the scales' gradients.
KERNEL sum_gradients(unsigned threads, unsigned parts, unsigned count, const float *x, ScaleBiasActivation p,
                     const float *dy, float *sums) {
    THREAD(i, threads);
    const unsigned channel = i / parts;
    float total = 0.0f, weighted = 0.0f;
    for (unsigned number = i % parts; number < count; number += parts) {
        const unsigned place = in_channel(channel, number, p.channels, p.area);
        const float normal = normalized(p, channel, x[place]);
        const float g = dy[place] * activate_channel(p, channel, normal).slope;
        total += g;
        weighted += g * normal;
    }
    sums[i] = total;
    sums[threads + i] = weighted;
}

// `sums` is null unless the statistics come from the batch.
KERNEL apply_activation_backward(unsigned threads, ScaleBiasActivation p, const float *x, const float *dy,
                                 const float *sums, const float *variance_scale, unsigned count, float *dx,
                                 int accumulate) {
    THREAD(i, threads);
    const unsigned channel = i / p.area % p.channels;
    float g = dy[i] * activate_channel(p, channel, normalized(p, channel, x[i])).slope;
    const float centred = sums ? x[i] - p.mean[channel] : 0.0f;
    if (sums) g -= sums[channel] / count + centred * sums[p.channels + channel] * variance_scale[channel];
    put(dx + i, g * (p.scales ? p.scales[channel] : 1.0f) * (p.inv_std ? p.inv_std[channel] : 1.0f), accumulate);
}
