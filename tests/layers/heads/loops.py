"""The detectors' deltas, one number at a time. A box is (x, y, w, h); `out[anchor, :, row, column]` is a slot."""

from itertools import product
from math import atan, exp, log, pi, sqrt

import numpy as np

from tests.layers.heads.bare import INPUT_SIZE


def edges(box):
    x, y, w, h = box
    return x - w / 2, x + w / 2, y - h / 2, y + h / 2


def extents(a, b):
    """The overlap's width and height, unclamped, then the enclosing box's."""
    (l1, r1, t1, b1), (l2, r2, t2, b2) = edges(a), edges(b)
    return min(r1, r2) - max(l1, l2), min(b1, b2) - max(t1, t2), max(r1, r2) - min(l1, l2), max(b1, b2) - min(t1, t2)


def measure(a, b, kind="iou", power=0.6):
    iw, ih, cw, ch = extents(a, b)
    shared = max(iw, 0) * max(ih, 0)
    union = a[2] * a[3] + b[2] * b[3] - shared
    iou, distance = shared / union, ((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2) / (cw**2 + ch**2)
    if kind == "ciou":
        nu = 4 / pi**2 * (atan(b[2] / b[3]) - atan(a[2] / a[3])) ** 2
        return iou - distance - nu**2 / (1 - iou + nu + 1e-6)
    return {"iou": iou, "giou": iou - 1 + union / (cw * ch), "diou": iou - distance**power}[kind]


def ascent(box, truth, kind):
    (x, y, w, h), (iw, ih, cw, ch) = box, extents(box, truth)
    shared = iw * ih
    union = w * h + truth[2] * truth[3] - shared
    slopes, out = [], []
    for side, (own, other) in enumerate(zip(edges(box), edges(truth), strict=True)):
        sign = (-1, 1)[side % 2]
        across, length, hull = (ih, h, ch) if side < 2 else (iw, w, cw)
        out.append(int(sign * (own - other) > 0))
        d_shared = sign * across * (sign * (own - other) < 0)
        d_union = sign * length - d_shared
        counts = union > 0 and (kind == "iou" or min(iw, ih) > 0)
        slopes.append((union * d_shared - shared * d_union) / union**2 if counts else 0)
        if kind == "giou":
            slopes[-1] += (cw * ch * d_union - union * sign * hull * out[-1]) / (cw * ch) ** 2
    g = np.array([slopes[0] + slopes[1], slopes[2] + slopes[3], slopes[1] - slopes[0], slopes[3] - slopes[2]], float)
    if kind in ("diou", "ciou"):
        s, q = (x - truth[0]) ** 2 + (y - truth[1]) ** 2, cw**2 + ch**2
        for axis, hull in enumerate((cw, ch)):
            low, high = out[2 * axis : 2 * axis + 2]
            g[axis] += 2 * (truth[axis] - box[axis]) / q - 2 * hull * (high - low) * s / q**2
            g[axis + 2] += hull * (low + high) * s / q**2
    if kind == "ciou":
        theta = atan(truth[2] / truth[3]) - atan(w / h)
        nu = 4 * theta**2 / pi**2
        g[2:] += 8 * nu / (1 - shared / union + nu + 1e-6) * theta / pi**2 * np.array([h, -w])
    return g


def cell(x, y, rows, columns):
    return min(max(int(y * rows), 0), rows - 1), min(max(int(x * columns), 0), columns - 1)


def best_truth(box, truths):
    return max(((measure(box, truth[1:]), truth) for truth in truths), key=lambda pair: pair[0], default=(0, None))


def fit(size, truth, kind="iou"):
    return measure((0, 0, *size), (0, 0, *truth[3:]), kind)


def focal(p):
    return -0.5 * (1 - p) * (2 * p * log(p) + p - 1)


class MaskedImage:
    """[yolo] and [Gaussian_yolo]."""

    def __init__(self, head, output, pjreddie):
        self.head, self.pjreddie, self.gaussian = head, pjreddie, head.kind == "Gaussian_yolo"
        self.mask = head.mask or range(head.num)
        self.out = output.reshape(len(self.mask), -1, *output.shape[1:])
        self.delta = np.zeros(self.out.shape)
        self.rows, self.columns = output.shape[1:]
        self.anchors = np.reshape(head.anchors, (-1, 2)) / INPUT_SIZE[::-1]
        self.o = 8 if self.gaussian else 4
        self.squared = not self.gaussian and head.new_coords
        self.point = {"left_top": -0.5, "right_bottom": 0.5}.get(getattr(head, "yolo_point", None), 0)
        counts = [max(count, 1) for count in head.counters_per_class]
        self.weights = [min(max(counts) / count, head.max_delta or np.inf) for count in counts] or [1] * head.classes
        self.misses = []

    def slot(self, n, j, i):
        return self.out[n, :, j, i], self.delta[n, :, j, i]

    def box(self, n, j, i):
        tx, ty, tw, th = self.out[n, : self.o : self.o // 4, j, i]
        w, h = self.anchors[self.mask[n]] * [4 * t * t if self.squared else exp(t) for t in (tw, th)]
        return (i + tx) / self.columns - self.point * w, (j + ty) / self.rows - self.point * h, w, h

    def box_grad(self, n, j, i, truth):
        head, (v, d), (x, y, w, h) = self.head, self.slot(n, j, i), truth[1:]
        means, limit = v[: self.o : self.o // 4], head.max_delta or np.inf
        sizes = [sqrt(ratio / 4) if self.squared else log(ratio) for ratio in (w, h) / self.anchors[self.mask[n]]]
        gap = [(x + self.point * w) * self.columns - i, (y + self.point * h) * self.rows - j, *sizes] - means
        step = (2 - w * h) * gap
        if self.gaussian:
            s = v[1:8:2]
            density = np.exp(-(gap**2) / (2 * s**2)) / (sqrt(2 * pi) * (s + 0.3))
            m = (2 - w * h) / 2 * density / (density + 1e-9)
            step = m * gap / s**2
            d[1:8:2] += np.clip(head.uc_normalizer * m * (gap**2 / s**3 - 1 / (s + 0.3)), -limit, limit)
        if head.iou_loss != "mse":
            step = ascent(self.box(n, j, i), truth[1:], head.iou_loss)
            step[:2] += self.point * step[2:]
            step[2:] *= 1 if self.squared else np.exp(means[2:])
        step *= head.iou_normalizer * self.weights[int(truth[0])]
        if self.gaussian or head.iou_loss != "mse":
            step = np.clip(step, -limit, limit)
        d[: self.o : self.o // 4] = step if self.pjreddie else d[: self.o : self.o // 4] + step

    def teach_class(self, v, d, c):
        head, p, delta, eps = self.head, v[self.o + 1 :], d[self.o + 1 :], self.head.label_smooth_eps
        one_hot = np.eye(head.classes)[c]
        if delta.any():
            delta[c] = (1 - eps / 2 - p[c]) * self.weights[c]
        elif not self.gaussian and head.focal_loss:
            delta[:] = (one_hot - p) * focal(p[c])
        else:
            delta[:] = one_hot * (1 - eps) + eps / 2 - p
            delta[c] *= self.weights[c] * head.cls_normalizer if head.counters_per_class else 1

    def background(self, n, j, i, truths):
        head, o, (v, d) = self.head, self.o, self.slot(n, j, i)
        iou, truth = best_truth(self.box(n, j, i), truths)
        smooth, scale = head.objectness_smooth, head.obj_normalizer
        d[o] = -scale * v[o]
        if iou > head.ignore_thresh and (self.pjreddie or max(v[o + 1 :]) > 0.25):
            d[o] = scale * ((iou**2 if self.gaussian else iou) - v[o]) if smooth else 0
            if smooth and self.gaussian:
                self.teach_class(v, d, int(truth[0]))
        if iou > head.truth_thresh:
            c = int(truth[0])
            d[o] = scale * ((iou**2 if smooth else 1) - v[o])
            self.teach_class(v, d, c)
            if smooth:
                d[o + 1 + c] = self.weights[c] * (iou**2 - v[o + 1 + c])
            self.box_grad(n, j, i, truth)

    def assign(self, truth):
        head, o, c = self.head, self.o, int(truth[0])
        j, i = cell(*(truth[1:3] + self.point * truth[3:]), self.rows, self.columns)
        best = np.argmax([fit(size, truth) for size in self.anchors])
        for n, anchor in enumerate(self.mask):
            if anchor == best or fit(self.anchors[anchor], truth, head.iou_thresh_kind) > head.iou_thresh:
                v, d = self.slot(n, j, i)
                self.box_grad(n, j, i, truth)
                if self.gaussian or not head.objectness_smooth or d[o] == 0:
                    d[o] = self.weights[c] * head.obj_normalizer * (1 - v[o])
                self.teach_class(v, d, c)
                self.misses.append(
                    1 - measure(self.box(n, j, i), truth[1:], "giou" if head.iou_loss == "giou" else "iou")
                )

    def run(self, truths):
        slots = list(product(range(len(self.mask)), range(self.rows), range(self.columns)))
        for slot in slots:
            self.background(*slot, truths)
        for truth in truths:
            self.assign(truth)
        for _, d in (self.slot(*slot) for slot in slots):
            if self.gaussian or (self.head.iou_thresh < 1 and d[self.o]):
                d[: self.o] /= max(sum(d[self.o + 1 :] > 0), 1)
        return self


def masked_loss(head, output, truths, pjreddie=False):
    images = [MaskedImage(head, y, pjreddie).run(rows.astype(float)) for y, rows in zip(output, truths, strict=True)]
    delta, misses = np.stack([image.delta for image in images]), [miss for image in images for miss in image.misses]
    cost = (delta**2).sum()
    if head.kind == "yolo" and head.iou_loss != "mse":
        cost = head.iou_normalizer * np.mean(misses or 0) + head.obj_normalizer * (delta[:, :, 4:] ** 2).sum()
    return cost, delta.reshape(output.shape)


def region_delta(head, output, truths, seen, pjreddie):
    rows, columns = output.shape[1:]
    out, anchors = output.reshape(head.num, -1, rows, columns), np.reshape(head.anchors, (-1, 2)) / (columns, rows)
    delta = np.zeros(out.shape)

    def box(n, j, i):
        v = out[n, :, j, i]
        return (i + v[0]) / columns, (j + v[1]) / rows, *(np.exp(v[2:4]) * anchors[n])

    def box_grad(n, j, i, target, scale):
        v, d = out[n, :, j, i], delta[n, :, j, i]
        d[:2] = scale * ((target[0] * columns - i, target[1] * rows - j) - v[:2]) * v[:2] * (1 - v[:2])
        d[2:4] = scale * (np.log(target[2:] / anchors[n]) - v[2:4])

    def teach_class(p, d, c, scale):
        if head.hierarchy:
            while c >= 0:
                parent = head.hierarchy.parents[c]
                for node in np.flatnonzero(np.equal(head.hierarchy.parents, parent)):
                    d[node] = scale * ((node == c) - p[node])
                c = parent
        elif pjreddie and not head.softmax and d.any():
            d[c] = scale * (1 - p[c])
        else:
            d[:] = scale * (np.eye(head.classes)[c] - p) * (focal(p[c]) if head.focal_loss else 1)

    for n, j, i in product(range(head.num), range(rows), range(columns)):
        v, d = out[n, :, j, i], delta[n, :, j, i]
        iou, truth = best_truth(box(n, j, i), truths)
        d[4] = head.noobject_scale * ((iou if head.classfix == -1 else 0) - v[4]) * v[4] * (1 - v[4])
        if head.classfix != -1 and iou > head.thresh:
            d[4] = 0
            if head.classfix:
                teach_class(v[5:], d[5:], int(truth[0]), head.class_scale * (v[4] if head.classfix == 2 else 1))
        if seen < 12800:
            box_grad(n, j, i, np.array([(i + 0.5) / columns, (j + 0.5) / rows, *anchors[n]]), 0.01)
    for truth in truths:
        j, i = cell(truth[1], truth[2], rows, columns)
        n = np.argmax([fit(anchors[n] if head.bias_match else box(n, j, i)[2:], truth) for n in range(head.num)])
        v, d = out[n, :, j, i], delta[n, :, j, i]
        box_grad(n, j, i, truth[1:], head.coord_scale * (2 - truth[3] * truth[4] if pjreddie else 1))
        d[4] = (
            head.object_scale * ((measure(box(n, j, i), truth[1:]) if head.rescore else 1) - v[4]) * v[4] * (1 - v[4])
        )
        teach_class(v[5:], d[5:], int(truth[0]), head.class_scale)
    return delta.reshape(output.shape)


def detection_delta(head, out, truths):
    side, num, classes = head.side, head.num, head.classes
    confidences, boxes = side**2 * classes, side**2 * (classes + num)
    delta, taken = np.zeros(len(out)), set()
    delta[confidences:boxes] = -head.noobject_scale * out[confidences:boxes]
    for c, x, y, w, h in truths:
        j, i = cell(x, y, side, side)
        if (k := j * side + i) in taken:
            continue
        taken.add(k)
        own = slice(k * classes, (k + 1) * classes)
        delta[own] = head.class_scale * (np.eye(classes)[int(c)] - out[own])
        raw = out[boxes + 4 * k * num :][: 4 * num].reshape(num, 4)
        truth = np.array([x - i / side, y - j / side, w, h])
        guesses = [(*t[:2] / side, *t[2:] ** (2 if head.sqrt else 1)) for t in raw]
        ious = [measure(guess, truth) for guess in guesses]
        n = np.argmax(ious) if max(ious) > 0 else np.argmin([np.linalg.norm(guess - truth) for guess in guesses])
        n = int(w * h < 0.1) if head.forced else n
        at = confidences + k * num + n
        delta[at] = head.object_scale * ((ious[n] if head.rescore else 1) - out[at])
        target = (*truth[:2] * side, *truth[2:] ** (0.5 if head.sqrt else 1))
        delta[boxes + 4 * (k * num + n) :][:4] = head.coord_scale * (target - raw[n])
    return delta
