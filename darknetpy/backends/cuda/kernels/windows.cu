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

// Ties go to the first cell, and NaN propagates. `argmax` may be null.
KERNEL max_pool(unsigned threads, Windows w, int *argmax, const float *x, float *y) {
    THREAD(i, threads);
    const Position window = position_of(i, w.rows, w.columns);
    const Area cells = cells_of(w, window.y, window.x, 0);
    int winner = (window.map * w.height + cells.top) * w.width + cells.left;
    float best = x[winner];
    for (int row = cells.top; row < cells.bottom; row++) {
        for (int column = cells.left; column < cells.right; column++) {
            const int cell = (window.map * w.height + row) * w.width + column;
            if (x[cell] > best || x[cell] != x[cell]) best = x[winner = cell];
        }
    }
    y[i] = best;
    if (argmax) argmax[i] = winner;
}

KERNEL max_pool_backward(unsigned threads, Windows w, const int *argmax, const float *dy, float *dx, int accumulate) {
    THREAD(i, threads);
    const Position cell = position_of(i, w.height, w.width);
    const Area over = windows_over(w, cell);
    float total = 0.0f;
    for (int row = over.top; row < over.bottom; row++) {
        for (int column = over.left; column < over.right; column++) {
            const int window = (cell.map * w.rows + row) * w.columns + column;
            if (argmax[window] == int(i)) total += dy[window];
        }
    }
    put(dx + i, total, accumulate);
}

KERNEL average_pool(unsigned threads, Windows w, int counts_padding, const float *x, float *y) {
    THREAD(i, threads);
    const Position window = position_of(i, w.rows, w.columns);
    const Area cells = cells_of(w, window.y, window.x, 0);
    float total = 0.0f;
    for (int row = cells.top; row < cells.bottom; row++) {
        for (int column = cells.left; column < cells.right; column++) {
            total += x[(window.map * w.height + row) * w.width + column];
        }
    }
    y[i] = total * inverse_area(w, window.y, window.x, counts_padding);
}

KERNEL average_pool_backward(unsigned threads, Windows w, int counts_padding, const float *dy, float *dx,
                             int accumulate) {
    THREAD(i, threads);
    const Position cell = position_of(i, w.height, w.width);
    const Area over = windows_over(w, cell);
    float total = 0.0f;
    for (int row = over.top; row < over.bottom; row++) {
        for (int column = over.left; column < over.right; column++) {
            total += dy[(cell.map * w.rows + row) * w.columns + column] * inverse_area(w, row, column, counts_padding);
        }
    }
    put(dx + i, total, accumulate);
}

HELPER int in_matrix(Windows w, Strides strides, int map, int tap_y, int tap_x, int row, int column) {
    const int tap = (map % w.channels * w.size_y + tap_y) * w.size_x + tap_x;
    return map / w.channels * strides.image + tap * strides.tap + (row * w.columns + column) * strides.position;
}

KERNEL im2col(unsigned threads, Windows w, const float *x, float *matrix, Strides strides) {
    THREAD(i, threads);
    const Position window = position_of(i, w.rows, w.columns), tap = position_of(window.map, w.size_y, w.size_x);
    const int row = window.y * w.stride_y - w.top + tap.y * w.dilation;
    const int column = window.x * w.stride_x - w.left + tap.x * w.dilation;
    const bool inside = row >= 0 && row < w.height && column >= 0 && column < w.width;
    matrix[in_matrix(w, strides, tap.map, tap.y, tap.x, window.y, window.x)] =
        inside ? x[(tap.map * w.height + row) * w.width + column] : 0.0f;
}

KERNEL col2im(unsigned threads, Windows w, const float *matrix, Strides strides, float *dx, int accumulate) {
    THREAD(i, threads);
    const Position cell = position_of(i, w.height, w.width);
    const Area over = windows_over(w, cell);
    float total = 0.0f;
    for (int row = over.top; row < over.bottom; row++) {
        for (int column = over.left; column < over.right; column++) {
            const int down = cell.y + w.top - row * w.stride_y, across = cell.x + w.left - column * w.stride_x;
            if (down % w.dilation || across % w.dilation) continue;
            total += matrix[in_matrix(w, strides, cell.map, down / w.dilation, across / w.dilation, row, column)];
        }
    }
    put(dx + i, total, accumulate);
}
