// Sliding windows: pooling, im2col and col2im. Backward kernels gather from the windows that cover a pixel.

struct Windows {
    int channels, height, width;
    int rows, columns;  // of windows
    int size_y, size_x, stride_y, stride_x, top, left, dilation;
};

// The strides of the im2col matrix. A tap is one (channel, row, column) of a window.
struct Strides {
    int image, tap, position;
};

struct Position {
    int map, y, x;
};

struct Area {
    int top, bottom, left, right;
};

HELPER Position position_of(unsigned i, unsigned height, unsigned width) {
    return {int(i / width / height), int(i / width % height), int(i % width)};
}

HELPER int min_int(int a, int b) { return a < b ? a : b; }
HELPER int max_int(int a, int b) { return a > b ? a : b; }

// Return the part of a window that lies in the image or, `with_padding`, in the padded image.
HELPER Area cells_of(Windows w, int row, int column, int with_padding) {
    const int top = row * w.stride_y - w.top, left = column * w.stride_x - w.left;
    const int above = with_padding ? w.top : 0, beside = with_padding ? w.left : 0;
    return {max_int(top, -above), min_int(top + w.size_y, w.height + above), max_int(left, -beside),
            min_int(left + w.size_x, w.width + beside)};
}

HELPER float inverse_area(Windows w, int row, int column, int counts_padding) {
    const Area cells = cells_of(w, row, column, counts_padding);
    return 1.0f / ((cells.bottom - cells.top) * (cells.right - cells.left));
}

// Return the range of windows that cover a pixel.
HELPER Area windows_over(Windows w, Position cell) {
    const int y = cell.y + w.top, x = cell.x + w.left;
    return {max_int(y - (w.size_y - 1) * w.dilation + w.stride_y - 1, 0) / w.stride_y,
            min_int(y / w.stride_y + 1, w.rows),
            max_int(x - (w.size_x - 1) * w.dilation + w.stride_x - 1, 0) / w.stride_x,
            min_int(x / w.stride_x + 1, w.columns)};
}

// Ties go to the first cell, and NaN propagates. The winners are stored as the bits of floats.
template <int lanes> HELPER void max_pool_lanes(Sweep s, Share own, Maps y, Maps x, Maps argmax, Windows w) {
    EACH_NUMBER {
        const Position window = position_of(number, w.rows, w.columns);
        const Area cells = cells_of(w, window.y, window.x, 0);
        Vector<lanes> best = filled<lanes>(__int_as_float(0xFF800000));  // minus infinity
        Vector<lanes> winner = filled<lanes>(__int_as_float(cells.top * w.width + cells.left));
        for (int row = cells.top; row < cells.bottom; row++) {
            for (int cell = row * w.width + cells.left; cell < row * w.width + cells.right; cell++) {
                const Vector<lanes> input = load<lanes>(at(x, own.group, window.map, cell));
                EACH_LANE if (input.of[lane] > best.of[lane] || input.of[lane] != input.of[lane]) {
                    best.of[lane] = input.of[lane];
                    winner.of[lane] = __int_as_float(cell);
                }
            }
        }
        put(at(y, s, own.group, number), best, false);
        if (argmax.data) put(at(argmax, s, own.group, number), winner, false);
    }
}

// `argmax` may be null.
KERNEL max_pool(unsigned threads, Sweep s, Maps y, Maps x, Maps argmax, Windows w) {
    THREAD(i, threads);
    WITH_LANES(s.lanes, max_pool_lanes, s, share_of(s, i), y, x, argmax, w);
}

KERNEL average_pool(unsigned threads, Sweep s, Maps y, Maps x, Windows w, int counts_padding) {
    THREAD(i, threads);
    const Share own = share_of(s, i);
    EACH_NUMBER {
        const Position window = position_of(number, w.rows, w.columns);
        const Area cells = cells_of(w, window.y, window.x, 0);
        float total = 0.0f;
        for (int row = cells.top; row < cells.bottom; row++) {
            for (int column = cells.left; column < cells.right; column++) {
                total += *at(x, own.group, window.map, row * w.width + column);
            }
        }
        *at(y, s, own.group, number) = total * inverse_area(w, window.y, window.x, counts_padding);
    }
}

template <int lanes>
HELPER void pool_backward_lanes(Sweep s, Share own, Maps dx, Maps dy, Maps argmax, Windows w, int counts_padding,
                                int accumulate) {
    EACH_NUMBER {
        const Position cell = position_of(number, w.height, w.width);
        const Area over = windows_over(w, cell);
        Vector<lanes> total = filled<lanes>(0.0f);
        for (int row = over.top; row < over.bottom; row++) {
            for (int column = over.left; column < over.right; column++) {
                const Vector<lanes> above = load<lanes>(at(dy, own.group, cell.map, row * w.columns + column));
                if (!argmax.data) {
                    EACH_LANE total.of[lane] += above.of[lane] * inverse_area(w, row, column, counts_padding);
                    continue;
                }
                const Vector<lanes> winner = load<lanes>(at(argmax, own.group, cell.map, row * w.columns + column));
                EACH_LANE if (__float_as_int(winner.of[lane]) == cell.y * w.width + cell.x) {
                    total.of[lane] += above.of[lane];
                }
            }
        }
        put(at(dx, own.group, cell.map, cell.y * w.width + cell.x), total, accumulate);
    }
}

// `argmax` is null for an average pool.
KERNEL pool_backward(unsigned threads, Sweep s, Maps dx, Maps dy, Maps argmax, Windows w, int counts_padding,
                     int accumulate) {
    THREAD(i, threads);
    WITH_LANES(s.lanes, pool_backward_lanes, s, share_of(s, i), dx, dy, argmax, w, counts_padding, accumulate);
}

HELPER int in_matrix(Windows w, Strides strides, int map, int tap_y, int tap_x, int row, int column) {
    const int tap = (map % w.channels * w.size_y + tap_y) * w.size_x + tap_x;
    return map / w.channels * strides.image + tap * strides.tap + (row * w.columns + column) * strides.position;
}

// A thread copies one window of one map.
KERNEL im2col(unsigned threads, Windows w, const float *x, float *matrix, Strides strides) {
    THREAD(i, threads);
    const Position window = position_of(i, w.rows, w.columns);
    for (int down = 0; down < w.size_y; down++) {
        for (int across = 0; across < w.size_x; across++) {
            const int row = window.y * w.stride_y - w.top + down * w.dilation;
            const int column = window.x * w.stride_x - w.left + across * w.dilation;
            const bool inside = row >= 0 && row < w.height && column >= 0 && column < w.width;
            matrix[in_matrix(w, strides, window.map, down, across, window.y, window.x)] =
                inside ? x[(window.map * w.height + row) * w.width + column] : 0.0f;
        }
    }
}

KERNEL col2im(unsigned threads, Windows w, const float *matrix, Strides strides, float *dx, int accumulate) {
    THREAD(i, threads);
    const Position cell = position_of(i, w.height, w.width);
    const Area over = windows_over(w, cell);
    float total = 0.0f;
    for (int row = over.top; row < over.bottom; row++) {
        for (int column = over.left; column < over.right; column++) {
            int down = cell.y + w.top - row * w.stride_y, across = cell.x + w.left - column * w.stride_x;
            if (w.dilation > 1) {  // Division is slow.
                if (down % w.dilation || across % w.dilation) continue;
                down /= w.dilation, across /= w.dilation;
            }
            total += matrix[in_matrix(w, strides, cell.map, down, across, row, column)];
        }
    }
    put(dx + i, total, accumulate);
}
