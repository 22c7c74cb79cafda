"""SSD's MultiBoxLoss, with RefineDet's two further bottoms. Matching and mining are part of the device's program."""

import math
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, IndexCheck, Parameter
from isobrew.frontends.caffe.layers.losses.base import Loss
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import log, sigmoid
from isobrew.ir.primitives import coordinate, gather, reshape
from isobrew.ir.reduction import reduce, sum_of
from isobrew.ir.scalar import FLOAT_MIN, Scalar, constant, maximum, select, to_float, to_int
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import BOOL, INT32
from isobrew.nn import box_coding
from isobrew.nn.losses import grand_total, sigmoid_cross_entropy, smooth_l1, smooth_l1_slope
from isobrew.nn.shapes import count
from isobrew.nn.softmax import softmax

from .multibox_targets import UNMATCHED, Matches, Objects, Settings, coding_of, decoded, is_outside, match, mine

ROW = 8  # of the objects: image, class, instance, four corners, difficult


def _corners(x: Tensor) -> list[Tensor]:
    return [x.at(x.ndim - 1, k) for k in range(4)]


@register("MultiBoxLoss", fork=Fork.SSD)
class MultiBoxLoss(Loss):
    """loss = (loc_weight * the matched priors' location loss + their and the negatives' score loss) / the matches.

    Bottoms: locations, scores, priors, objects; then a first stage's probabilities, and its locations.
    Only the first two get gradients. Inside, tensors are (images, priors, classes or sets of locations).
    """

    bottom_count, padded_bottom = (4, 6), 3

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.multibox_loss_param
        require(settings.num_classes, "num_classes must be given and positive")
        self.mines = settings.mining_type != Settings.NONE
        self.is_softmax = settings.conf_loss_type == Settings.SOFTMAX
        agrees = not settings.HasField("do_neg_mining") or settings.do_neg_mining == self.mines
        require(agrees, "do_neg_mining contradicts mining_type")
        require(settings.share_location or not self.mines, "mining needs share_location; or set mining_type: NONE")
        require(
            settings.mining_type != Settings.HARD_EXAMPLE or settings.sample_size > 0, "sample_size must be positive"
        )
        has_background = settings.background_label_id < settings.num_classes
        require(has_background or not self.is_softmax, "background_label_id must be less than num_classes")
        is_binary = settings.num_classes == 2 and not settings.background_label_id
        require(is_binary or not settings.map_object_to_agnostic, "map_object_to_agnostic needs classes 0 and 1 alone")
        # RefineDet's first stage is a plain layer of two classes, which is given the objects of all.
        self.is_agnostic = is_binary and (settings.map_object_to_agnostic or self.net_fork in (None, Fork.REFINEDET))
        self.has_term = [*self.spec.propagate_down, True, True][:2]
        return ()

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        settings, (locations, scores, priors, variances, *first_stage) = self.settings, self._arranged(call)
        objects, images = self._objects(call), scores.shape[0]
        offsets, boxes, spreads = map(_corners, (locations, priors, variances))
        if first_stage[1:]:
            boxes = decoded(settings, *_corners(first_stage[1]), *boxes, *spreads)
        predicted = decoded(settings, *offsets, *boxes, *spreads)
        candidates = boxes if settings.use_prior_for_matching else predicted
        matches = match(settings, candidates, objects, images)
        classes = gather(reshape(objects.classes, (1, 1, objects.classes.size)), 2, matches.objects, -1)
        truth = [gather(reshape(corner, (1, 1, corner.size)), 2, matches.objects) for corner in objects.boxes]
        errors = primitives.map_many(self._errors, *offsets, *boxes, *spreads, *truth, *candidates)
        location_losses = primitives.map(self._location_loss, *errors)
        score_losses = self._score_losses(call, scores, classes)

        is_positive = primitives.map(
            lambda own, k: own >= 0 if settings.share_location else own.equals(k),
            classes, coordinate(location_losses.shape, 2), dtype=BOOL,
        )  # fmt: skip
        is_scored = primitives.full((), True, BOOL)
        if self.mines:
            losses = score_losses
            if settings.mining_type == Settings.HARD_EXAMPLE:
                losses = primitives.map(lambda a, b, has: select(has, a + b, a), losses, location_losses, is_positive)
            suppressed = [corner.at(2, 0) for corner in (boxes if settings.use_prior_for_nms else predicted)]
            objectness = (each.at(2, 1) for each in first_stage[:1])
            mined = mine(settings, matches, losses.at(2, 0), objects, suppressed, *objectness)
            is_positive, is_scored = self._taken(matches, mined.broadcast(losses.shape, 0))

        call.saved.update(errors=errors, is_positive=is_positive, is_scored=is_scored)
        sums = (grand_total(_if_taken, *each) for each in ((is_positive, location_losses), (is_scored, score_losses)))
        return primitives.map(self._total, *sums), self._count(is_positive)

    def _arranged(self, call: Call) -> list[Tensor]:
        """Locations, scores, priors, their variances, and what there is of the first stage."""
        locations, scores, priors, _, *first_stage = call.bottoms
        fits = priors.ndim >= 3 and priors.shape[:2] == (1, 2) and priors.size and priors.size % 8 == 0
        require(fits, f"its priors have shape {priors.shape}, but must have shape (1, 2, 4 * boxes)")
        images, boxes, classes = locations.shape[0], priors.size // 8, self.settings.num_classes
        needs = {
            "locations": (1 if self.settings.share_location else classes, 4),
            "scores": (classes,),
            "first stage's probabilities": (2,),
            "first stage's locations": (1, 4),
        }
        found = []
        for x, (what, each) in zip((locations, scores, *first_stage), needs.items(), strict=False):
            require(
                x.ndim >= 2 and x.shape[0] == images and count(x.shape, 1) == boxes * math.prod(each),
                f"its {what} have shape {x.shape}, but each image needs {math.prod(each)} for each of {boxes} priors",
            )
            found.append(reshape(x, (images, boxes, *each)))
        both = reshape(priors, (2, boxes, 1, 4))
        return [*found[:2], both.part(0, 0, 1), both.part(0, 1, 1), *found[2:]]

    def _objects(self, call: Call) -> Objects:
        settings, given, images = self.settings, call.bottoms[3], call.bottoms[0].shape[0]
        fits = given.ndim >= 2 and given.shape[-1] == ROW and given.size > 0
        require(fits, f"its objects have shape {given.shape}, but must have shape (1, 1, rows, {ROW})")
        rows = reshape(given, (given.size // ROW, ROW))
        image, label, _, *boxes, difficult = (rows.at(1, k) for k in range(ROW))

        def class_of(label: Scalar) -> Scalar:
            return select((to_int(label) > 1) & self.is_agnostic, 1, to_int(label))

        def faults(*given: Scalar) -> list[Scalar]:
            *earlier, image, label, row, images = given
            image, label, is_object = to_int(image), class_of(label), ~image.equals(-1)
            wrong = [(image < 0) | (image >= images), (label < 0) | (label >= settings.num_classes)]
            wrong.append(label.equals(settings.background_label_id))
            places = (to_float(row * ROW + column) for column in (0, 1, 1))
            return [select(is_object & each, *pair) for each, *pair in zip(wrong, places, earlier, strict=True)]

        numbers = coordinate(image.shape, 0), primitives.integers((), (), images)
        bad_image, bad_class, background = primitives.fold(faults, [-1] * 3, image, label, *numbers, axes=1)
        outside = f"is outside the range 0 to {settings.num_classes - 1}; num_classes must count the background too"
        call.checks += [
            IndexCheck(3, images, "an object's image", bad_image),
            IndexCheck(3, outside, "an object's class", bad_class),
            IndexCheck(3, "is the background's", "an object's class", background),
        ]

        def used(image: Scalar, label: Scalar, difficult: Scalar) -> list[Scalar]:
            is_used = difficult.equals(0) | settings.use_difficult_gt
            return [select(is_used, to_int(image), -1), class_of(label)]

        image, label = primitives.map_many(used, image, label, difficult, dtype=INT32)
        return Objects(image, label, boxes)

    def _errors(self, *given: Scalar) -> list[Scalar]:
        offsets, prior, variances, truth, candidate = (given[k : k + 4] for k in range(0, 20, 4))
        settings, errors = self.settings, []
        targets = box_coding.encode(coding_of(settings), truth, prior)
        for offset, target, variance, corner in zip(offsets, targets, variances, candidate, strict=True):
            error = (offset - target) / variance if settings.encode_variance_in_target else offset - target / variance
            errors.append(select(is_outside(corner), 0.0, error) if settings.bp_inside else error)
        return errors

    def _location_loss(self, *errors: Scalar) -> Scalar:
        a, b, c, d = (e * e * 0.5 if self.settings.loc_loss_type == Settings.L2 else smooth_l1(e) for e in errors)
        return a + b + c + d

    def _score_losses(self, call: Call, scores: Tensor, classes: Tensor) -> Tensor:
        """Of a prior that several classes have matched, softmax takes the last."""
        # Without mining, the fork gives a logistic background no class at all.
        background = self.settings.background_label_id if self.is_softmax or self.mines else -1
        (last,) = reduce(maximum, -1, lambda own: [own], [classes], [2])
        labels = primitives.map(lambda own: select(own < 0, background, own), last, dtype=INT32)
        hot = labels if self.is_softmax or classes.shape[2] == 1 else classes
        targets = primitives.map(lambda own, k: to_float(own.equals(k)), hot, coordinate(scores.shape, 2))
        if self.is_softmax:
            p = softmax(scores, 2)
            losses = primitives.map(lambda chosen: -log(maximum(chosen, FLOAT_MIN)), gather(p, 2, labels))
        else:
            p, losses = primitives.map(sigmoid, scores), sum_of(sigmoid_cross_entropy, scores, targets, axes=[2])
        call.saved.update(p=p, targets=targets)
        return losses

    def _taken(self, matches: Matches, mined: Tensor) -> list[Tensor]:
        """The positives, and all the priors whose scores count."""

        def taken(matched: Scalar, is_mined: Scalar) -> list[Scalar]:
            is_positive = (matched >= 0) & (is_mined | (self.settings.mining_type == Settings.MAX_NEGATIVE))
            return [is_positive, is_positive | (is_mined & matched.equals(UNMATCHED))]

        return primitives.map_many(taken, matches.objects, mined, dtype=BOOL)

    def _total(self, location: Scalar, score: Scalar) -> Scalar:
        terms = zip((location * self.settings.loc_weight, score), self.has_term, strict=True)
        return sum((term for term, counts in terms if counts), constant(0))

    def _count(self, is_positive: Tensor) -> Tensor:
        if self.normalization == pb.LossParameter.VALID:
            return grand_total(to_float, is_positive)
        return self.normalizer(is_positive.at(2, 0), is_positive.shape[0])

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        settings, saved = self.settings, call.saved

        def slopes(weight: Scalar, is_positive: Scalar, *errors: Scalar) -> list[Scalar]:
            found = errors if settings.loc_loss_type == Settings.L2 else map(smooth_l1_slope, errors)
            return [_if_taken(is_positive, slope * (weight * settings.loc_weight)) for slope in found]

        moves = primitives.map_many(slopes, weight, saved["is_positive"], *saved["errors"])
        locations = primitives.concatenate([move.broadcast((*move.shape, 1), 0) for move in moves], 3)
        scores = primitives.map(
            lambda weight, is_scored, p, target: _if_taken(is_scored, (p - target) * weight),
            weight, saved["is_scored"], saved["p"], saved["targets"],
        )  # fmt: skip
        pairs = zip((locations, scores), call.bottoms, self.has_term, strict=False)
        return [reshape(gradient, bottom.shape) if counts else None for gradient, bottom, counts in pairs]


def _if_taken(is_taken: Scalar, term: Scalar) -> Scalar:
    return select(is_taken, term, 0.0)
