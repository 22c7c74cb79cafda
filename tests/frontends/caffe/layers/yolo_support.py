"""YOLO's layers in float64, one object and one slot at a time, as Darknet orders them."""

import itertools

import numpy as np

from isobrew.frontends.caffe.formats.schema import pb

KINDS = pb.Yolov3Parameter


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def measures(a, b):
    """The two lengths of overlap, the sum of the areas, and the enclosing box's sides."""
    lows, highs = [a[:2] - a[2:] / 2, b[:2] - b[2:] / 2], [a[:2] + a[2:] / 2, b[:2] + b[2:] / 2]
    return np.min(highs, 0) - np.max(lows, 0), a[2:].prod() + b[2:].prod(), np.max(highs, 0) - np.min(lows, 0)


def aspect_terms(a, b, iou):
    turn = np.arctan(b[2] / b[3]) - np.arctan(a[2] / a[3])
    v = 4 * turn**2 / np.pi**2
    return turn, v, v / (1 - iou + v + 1e-6)


def overlap(a, b, kind=KINDS.IOU):
    sides, areas, hull = measures(a, b)
    shared = sides.clip(0).prod()
    iou, far = shared / (areas - shared), ((a[:2] - b[:2]) ** 2).sum() / (hull**2).sum()
    _, v, alpha = aspect_terms(a, b, iou)
    terms = {KINDS.GIOU: 1 - (areas - shared) / hull.prod(), KINDS.DIOU: far**0.6, KINDS.CIOU: far + alpha * v}
    return iou - terms.get(kind, 0)


def ascent(a, b, kind):
    """With every slope taken by central differences."""

    def slopes(function):
        return (
            np.array([function(*measures(a + e, b)) - function(*measures(a - e, b)) for e in np.eye(4) * 1e-7]) / 2e-7
        )

    sides, areas, hull = measures(a, b)
    step = slopes(lambda s, areas, _: s.prod() / (areas - s.prod())) * [1, 1, 2, 2]
    step *= areas > sides.prod() and (kind == KINDS.IOU or sides.min() > 0)
    if kind == KINDS.GIOU:
        step += slopes(lambda s, areas, hull: (areas - s.prod()) / hull.prod()) * [1, 1, 2, 2]
    if kind in (KINDS.DIOU, KINDS.CIOU):
        gap, diagonal, widening = b[:2] - a[:2], (hull**2).sum(), slopes(lambda s, areas, hull: (hull**2).sum())
        step += (np.r_[2 * gap * diagonal, 0, 0] + (gap**2).sum() * widening * [-1, -1, 1, 1]) / diagonal**2
    if kind == KINDS.CIOU:
        turn, _, alpha = aspect_terms(a, b, sides.prod() / (areas - sides.prod()))
        step += np.r_[0, 0, a[3], -a[2]] * 8 * alpha * turn / np.pi**2
    return step


class Image:
    def __init__(self, x, rows, anchors, cell_size=1):
        self.raw = x.astype(float).reshape(len(anchors), -1, *x.shape[1:]).transpose(0, 2, 3, 1)
        self.d, self.grid = np.zeros_like(self.raw), np.array(x.shape[:0:-1])
        self.unit = self.grid * cell_size
        self.anchors, self.slots = np.array(anchors) / self.unit, list(np.ndindex(self.raw.shape[:3]))
        rows = itertools.takewhile(lambda row: row[3], rows.reshape(-1, 5).astype(float))
        self.objects = [(int(row[0]), row[1:]) for row in rows]

    def box(self, slot):
        raw = self.raw[slot]
        return np.r_[(slot[:0:-1] + sigmoid(raw[:2])) / self.grid, np.exp(raw[2:4]) * self.anchors[slot[0]]]

    def cell(self, target):
        return tuple(np.minimum(target[:2] * self.grid, self.grid - 1).astype(int)[::-1])

    def errors(self, slot, target):
        raw = self.raw[slot]
        offsets = target[:2] * self.grid - slot[:0:-1]
        return np.r_[sigmoid(raw[:2]) - offsets, raw[2:4] - np.log(target[2:] / self.anchors[slot[0]])]

    def is_near(self, slot, thresh, kind=KINDS.IOU):
        return any(overlap(self.box(slot), target, kind) > thresh for _, target in self.objects)


def likeness(size, target, kind=KINDS.IOU):
    return overlap(np.r_[0, 0, size], np.r_[0, 0, target[2:]], kind)


def as_head(images, shape):
    return np.stack([image.d.transpose(0, 3, 1, 2) for image in images]).reshape(shape) / len(images)


def region_loss(x, objects, s):
    images = [Image(*both, np.reshape(s.biases, (-1, 2))[: s.num]) for both in zip(x, objects, strict=True)]
    for image in images:
        active = sigmoid(image.raw)
        slope = active * (1 - active)
        for slot in image.slots:
            image.d[slot][4] = s.noobject_scale * active[slot][4] * slope[slot][4] * (not image.is_near(slot, s.thresh))
        for label, target in image.objects:
            slots = [(k, *image.cell(target)) for k in range(s.num)]
            slot = max(slots, key=lambda k: likeness(image.anchors[k[0]] if s.bias_match else image.box(k)[2:], target))
            scale = s.coord_scale * (1 if s.rescore else 2 - target[2:].prod())
            image.d[slot][:4] = scale * image.errors(slot, target) * np.r_[slope[slot][:2], 1, 1]
            wanted = overlap(image.box(slot), target) if s.rescore else 1
            image.d[slot][4] = s.object_scale * (active[slot][4] - wanted) * slope[slot][4]
            image.d[slot][5:] = s.class_scale * (softmax(image.raw[slot][5:]) - np.eye(s.num_class)[label])
    return sum((image.d**2).sum() for image in images) / len(x), as_head(images, x.shape)


def _assign(image, slot, label, target, s):
    d, p, y = image.d[slot], sigmoid(image.raw[slot][5:]), np.eye(s.num_class)[label]
    if s.iou_loss == KINDS.MSE:
        d[:4] = s.coord_scale * (2 - target[2:].prod()) * image.errors(slot, target)
    else:
        step = ascent(image.box(slot), target, s.iou_loss) * np.r_[1, 1, np.exp(image.raw[slot][2:4])]
        d[:4] = d[:4] * s.accumulate - (step * s.iou_normalizer).clip(-s.max_delta, s.max_delta)
    d[4] = (sigmoid(image.raw[slot][4]) - 1) * (s.object_scale if s.use_logic_gradient else 1)
    smoothed, q = s.class_scale * (p - y * (1 - s.label_smooth_eps) - s.label_smooth_eps / 2), p[label]
    if d[5 + label]:
        d[5 + label] = smoothed[label]
    else:
        d[5:] = s.class_scale * (p - y) * (1 - q) * (1 - q - 2 * q * np.log(q)) / 2 if s.use_focal_loss else smoothed
    return 1 - overlap(image.box(slot), target, s.iou_loss or KINDS.DIOU)


def yolov3_loss(x, objects, s):
    every, mask, misfits = np.reshape(s.biases, (-1, 2)), list(s.mask), []
    images = [Image(*both, every[mask], s.anchors_scale) for both in zip(x, objects, strict=True)]
    for image in images:
        for slot in image.slots:
            image.d[slot][4] = sigmoid(image.raw[slot][4]) * (not image.is_near(slot, s.thresh, s.iou_loss))
        for label, target in image.objects:
            alike = [likeness(size, target, s.iou_loss) for size in every / image.unit]
            chosen = [mask.index(np.argmax(alike))] if np.argmax(alike) in mask and max(alike) > 0 else []
            chosen += [mask.index(k) for k in sorted(mask) if k not in chosen and alike[k] > s.iou_thresh]
            misfits += [_assign(image, (k, *image.cell(target)), label, target, s) for k in chosen]
    is_mse = s.iou_loss == KINDS.MSE
    loss = sum((image.d[..., 0 if is_mse else 4 :] ** 2).sum() for image in images)
    loss += s.iou_normalizer * np.mean(misfits) if misfits and not is_mse else 0
    for image in images if s.use_logic_gradient else ():
        slope = sigmoid(image.raw) * (1 - sigmoid(image.raw))
        slope[..., 2:4] = 1
        image.d *= slope
    return loss / len(x), as_head(images, x.shape)


def detections(heads, anchors, cell_sizes, s, has_softmax=False):
    rows = []
    for index in range(len(heads[0])):
        found, kept = [], []
        for x, own, cell_size in zip(heads, anchors, cell_sizes, strict=True):
            image = Image(x[index], np.zeros(5), own, cell_size)
            for slot in image.slots:
                raw = image.raw[slot]
                scores = sigmoid(raw[4]) * (softmax if has_softmax else sigmoid)(raw[5:])
                labels = [scores.argmax()] if has_softmax else range(len(scores))
                found += [(k + 1, scores[k], image.box(slot)) for k in labels if scores[k] > s.confidence_threshold]
        for label, score, box in sorted(found, key=lambda candidate: -candidate[1]):
            if all(overlap(box, other) < s.nms_threshold for other in kept):
                kept.append(box)
                rows.append([index, label, score, *(box[:2] - box[2:] / 2), *(box[:2] + box[2:] / 2)])
    return np.array(rows)[None, None]
