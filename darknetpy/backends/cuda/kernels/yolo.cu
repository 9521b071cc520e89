// The loss of a [yolo] head, which layers/heads/yolo_loss.py defines. A thread has one prediction.

struct Yolo {
    const float *anchors, *class_weights;
    int rows, columns, anchor_count, classes;
    int box_loss, new_coords, objectness_smooth, ignore_needs_class, sums_box_grads, averages_box_grads, reports_iou;
    float ignore_thresh, min_class_to_ignore, iou_normalizer, obj_normalizer, cls_normalizer, delta_normalizer;
    float max_delta, label_smooth_eps;
};

// An image's boxes and assignments start at its entry in the matching `starts`.
struct Truth {
    const int *box_starts, *assignment_starts;
    const float *boxes;  // five for each: class, x, y, w, h
    const int *assignments;  // two for each: the prediction's thread, and the box
    float iou_weight;  // of each assignment's 1 - IoU in the cost
};

// Each pair holds x, then y.
struct Box {
    float centre[2], size[2];
};

#define EACH_AXIS _Pragma("unroll") for (int axis = 0; axis < 2; axis++)

HELPER float edge(Box box, int axis, int side) { return box.centre[axis] + side * box.size[axis] / 2; }
HELPER float ratio(float numerator, float denominator) { return denominator == 0.0f ? 0.0f : numerator / denominator; }
HELPER float areas(Box a, Box b) { return a.size[0] * a.size[1] + b.size[0] * b.size[1]; }

HELPER float overlap(Box a, Box b, int axis) {
    return fminf(edge(a, axis, 1), edge(b, axis, 1)) - fmaxf(edge(a, axis, -1), edge(b, axis, -1));
}

HELPER float enclosing(Box a, Box b, int axis) {
    return fmaxf(edge(a, axis, 1), edge(b, axis, 1)) - fminf(edge(a, axis, -1), edge(b, axis, -1));
}

HELPER float box_iou(Box a, Box b, bool is_generalized) {
    const float shared = fmaxf(overlap(a, b, 0), 0.0f) * fmaxf(overlap(a, b, 1), 0.0f), either = areas(a, b) - shared;
    const float hull = enclosing(a, b, 0) * enclosing(a, b, 1);
    return ratio(shared, either) - (is_generalized ? ratio(hull - either, hull) : 0.0f);
}

// boxes.py explains how this differs from the true derivative.
HELPER Box darknet_iou_gradient(Box a, Box b, int kind) {
    const float overlaps[] = {overlap(a, b, 0), overlap(a, b, 1)}, sides[] = {enclosing(a, b, 0), enclosing(a, b, 1)};
    const float offset[] = {b.centre[0] - a.centre[0], b.centre[1] - a.centre[1]};
    const float shared = overlaps[0] * overlaps[1], either = areas(a, b) - shared, hull = sides[0] * sides[1];
    const float diagonal = sides[0] * sides[0] + sides[1] * sides[1];
    const float distance = offset[0] * offset[0] + offset[1] * offset[1];
    const bool is_valid = either > 0.0f && (kind == IOU || (overlaps[0] > 0.0f && overlaps[1] > 0.0f));
    Box result = {};
    EACH_AXIS {
        for (int side = -1; side <= 1; side += 2) {
            const float beyond = side * (edge(a, axis, side) - edge(b, axis, side));
            const float d_shared = (beyond < 0.0f) * overlaps[1 - axis], d_either = a.size[1 - axis] - d_shared;
            float outward = is_valid ? ratio(either * d_shared - shared * d_either, either * either) : 0.0f;
            if (kind == GIOU) outward += ratio(hull * d_either - either * (beyond > 0.0f) * sides[1 - axis], hull * hull);
            const float d_diagonal = kind >= DIOU ? (beyond > 0.0f) * sides[axis] * distance / (diagonal * diagonal) : 0;
            result.centre[axis] += side * (outward - 2.0f * d_diagonal);
            result.size[axis] += outward + d_diagonal;
        }
        if (kind >= DIOU) result.centre[axis] += 2.0f * offset[axis] / diagonal;
    }
    if (kind == CIOU) {
        const float gap = atan2f(b.size[0], b.size[1]) - atan2f(a.size[0], a.size[1]), factor = 0.40528473f;  // 4 / pi²
        const float mismatch = factor * gap * gap, weight = mismatch / (1 - ratio(shared, either) + mismatch + 1e-6f);
        EACH_AXIS result.size[axis] += (axis ? -2.0f : 2.0f) * factor * weight * gap * a.size[1 - axis];
    }
    return result;
}

HELPER Box true_box(Truth truth, int index) {
    const float *row = truth.boxes + 5 * index;
    return {{row[1], row[2]}, {row[3], row[4]}};
}

HELPER float clipped_grad(Yolo head, float grad) {
    return isfinite(grad) ? fminf(fmaxf(grad, -head.max_delta), head.max_delta) : 0.0f;
}

// `dy` has y's strides, and is zero at first.
KERNEL yolo_loss(unsigned threads, Yolo head, Truth truth, Maps y, float *dy, float *costs) {
    THREAD(i, threads);
    const int anchor = i % head.anchor_count, step = y.group;
    const Position cell = position_of(i / head.anchor_count, head.rows, head.columns);
    const float *entries = at(y, anchor * (5 + head.classes), cell.map, cell.y * head.columns + cell.x);
    const float *scores = entries + 5 * step, objectness = entries[4 * step], *sides = head.anchors + 2 * anchor;
    const int corner[] = {cell.x, cell.y}, cells[] = {head.columns, head.rows};
    float *grads = dy + (entries - y.data), *d_scores = grads + 5 * step;
    Box raw, box, d_box = {};
    EACH_AXIS {
        const float size = raw.size[axis] = entries[(2 + axis) * step];
        box.centre[axis] = ((raw.centre[axis] = entries[axis * step]) + corner[axis]) / cells[axis];
        box.size[axis] = (head.new_coords ? 4.0f * size * size : expf(size)) * sides[axis];
    }

    float d_objectness = head.obj_normalizer * objectness, best = 0.0f;
    for (int index = truth.box_starts[cell.map]; index < truth.box_starts[cell.map + 1]; index++)
        best = fmaxf(best, box_iou(box, true_box(truth, index), false));
    if (best > head.ignore_thresh) {
        bool is_ignored = !head.ignore_needs_class;
        for (int k = 0; k < head.classes; k++) is_ignored |= scores[k * step] > head.min_class_to_ignore;
        if (is_ignored) d_objectness = head.objectness_smooth ? head.obj_normalizer * (objectness - best) : 0.0f;
    }

    float misses = 0.0f;
    bool is_assigned = false;
    for (int number = truth.assignment_starts[cell.map]; number < truth.assignment_starts[cell.map + 1]; number++) {
        if (truth.assignments[2 * number] != int(i)) continue;
        const int index = truth.assignments[2 * number + 1], class_id = truth.boxes[5 * index];
        const float class_weight = head.class_weights[class_id], weight = head.iou_normalizer * class_weight;
        const Box wanted = true_box(truth, index);
        is_assigned = true;
        misses += 1.0f - box_iou(box, wanted, head.box_loss == GIOU);
        if (!head.sums_box_grads) d_box = {};
        Box sized = box;
        EACH_AXIS if (box.size[axis] == 0.0f) sized.size[axis] = 1.0f;
        const Box direction = darknet_iou_gradient(sized, wanted, head.box_loss);
        EACH_AXIS {
            if (head.box_loss == MSE) {
                const float scale = weight * (2.0f - wanted.size[0] * wanted.size[1]);
                const float times = wanted.size[axis] / sides[axis];
                d_box.centre[axis] += scale * (raw.centre[axis] - (wanted.centre[axis] * cells[axis] - corner[axis]));
                d_box.size[axis] += scale * (raw.size[axis] - (head.new_coords ? sqrtf(times / 4) : logf(times)));
            } else {
                const float slope = head.new_coords ? 1.0f : expf(raw.size[axis]);
                d_box.centre[axis] += clipped_grad(head, -weight * direction.centre[axis]);
                d_box.size[axis] += clipped_grad(head, -weight * (direction.size[axis] * slope));
            }
        }
        if (!head.objectness_smooth || d_objectness == 0.0f)
            d_objectness = class_weight * head.obj_normalizer * (objectness - 1.0f);
        const bool is_first = d_scores[class_id * step] == 0.0f;
        const float least = head.label_smooth_eps / 2, d_true = class_weight * (scores[class_id * step] - (1 - least));
        for (int k = 0; is_first && k < head.classes; k++) d_scores[k * step] = scores[k * step] - least;
        d_scores[class_id * step] = is_first ? d_true * head.cls_normalizer : d_true;
    }

    float box_squares = 0.0f, other_squares = d_objectness * d_objectness;
    grads[4 * step] = d_objectness * head.delta_normalizer;
    if (is_assigned) {
        int raised = 0;
        for (int k = 0; k < head.classes; k++) {
            const float grad = d_scores[k * step];
            raised += grad < 0.0f;
            other_squares += grad * grad;
            d_scores[k * step] = grad * head.delta_normalizer;
        }
        const float divisor = head.averages_box_grads && d_objectness != 0.0f && raised ? raised : 1;
        EACH_AXIS {
            const float centre = d_box.centre[axis] / divisor, size = d_box.size[axis] / divisor;
            box_squares += centre * centre + size * size;
            grads[axis * step] = centre * head.delta_normalizer;
            grads[(2 + axis) * step] = size * head.delta_normalizer;
        }
    }
    costs[i] = head.reports_iou ? truth.iou_weight * misses + head.obj_normalizer * other_squares
                                : box_squares + other_squares;
}
