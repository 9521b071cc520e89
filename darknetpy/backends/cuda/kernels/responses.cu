// activation(scales * gain * (x - mean) + biases), per channel, and batch norm's statistics.

struct Response {
    const float *mean, *gain;  // null without batch norm
    const float *scales, *biases;  // either may be null
    unsigned channels, area;
    int activation;
    float slope;
};

struct Norm {
    float *mean, *variance;  // the rolling ones
    float inner_epsilon, outer_epsilon, rate;
};

HELPER float normalized(Response r, unsigned channel, float x) {
    return r.mean ? (x - r.mean[channel]) * r.gain[channel] : x;
}

HELPER Point response(Response r, unsigned channel, float normal) {
    const float z = (r.scales ? r.scales[channel] * normal : normal) + (r.biases ? r.biases[channel] : 0.0f);
    return activated(r.activation, r.slope, z);
}

// Where a channel's value lies, counting through all images.
HELPER unsigned in_channel(unsigned channel, unsigned number, unsigned channels, unsigned area) {
    return number + (number / area * (channels - 1) + channel) * area;
}

KERNEL respond(unsigned threads, Response r, const float *x, float *y) {
    THREAD(i, threads);
    const unsigned channel = i / r.area % r.channels;
    y[i] = response(r, channel, normalized(r, channel, x[i])).value;
}

// Values are measured from one of the channel's own, which keeps the variance exact where the mean is far from 0.
// It is a median, since one stray value would be as bad an origin as 0.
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

// Without moments, the rolling statistics serve. `pull` is how the variance passes a gradient back.
KERNEL settle_statistics(unsigned channels, Norm norm, const float *x, unsigned area, const float *moments,
                         unsigned count, float *means, float *gains, float *pull) {
    THREAD(channel, channels);
    const float divisor = count > 1 ? count - 1 : 1;
    float mean = norm.mean[channel], variance = norm.variance[channel];
    if (moments) {
        const float offset = moments[channel] / count, spread = moments[channels + channel] - moments[channel] * offset;
        mean = origin_of(x, channel, count, channels, area) + offset;
        variance = spread < 0.0f ? 0.0f : spread / divisor;
        norm.mean[channel] += norm.rate * (mean - norm.mean[channel]);
        norm.variance[channel] += norm.rate * (variance - norm.variance[channel]);
    }
    const float root = sqrtf(variance + norm.inner_epsilon);
    means[channel] = mean;
    gains[channel] = 1.0f / (root + norm.outer_epsilon);
    pull[channel] = 1.0f / (divisor * (root > 0.0f ? root : 1.0f));
}

// The gradients of the biases, then those of the scales.
KERNEL sum_gradients(unsigned threads, unsigned parts, unsigned count, const float *x, Response r, const float *dy,
                     float *sums) {
    THREAD(i, threads);
    const unsigned channel = i / parts;
    float total = 0.0f, weighted = 0.0f;
    for (unsigned number = i % parts; number < count; number += parts) {
        const unsigned place = in_channel(channel, number, r.channels, r.area);
        const float normal = normalized(r, channel, x[place]), g = dy[place] * response(r, channel, normal).slope;
        total += g;
        weighted += g * normal;
    }
    sums[i] = total;
    sums[threads + i] = weighted;
}

// `sums` is null unless the statistics are the batch's own.
KERNEL respond_backward(unsigned threads, Response r, const float *x, const float *dy, const float *sums,
                        const float *pull, unsigned count, float *dx, int accumulate) {
    THREAD(i, threads);
    const unsigned channel = i / r.area % r.channels;
    float g = dy[i] * response(r, channel, normalized(r, channel, x[i])).slope;
    if (sums) g -= sums[channel] / count + (x[i] - r.mean[channel]) * sums[r.channels + channel] * pull[channel];
    put(dx + i, g * (r.scales ? r.scales[channel] : 1.0f) * (r.gain ? r.gain[channel] : 1.0f), accumulate);
}
