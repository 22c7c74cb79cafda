"""The data layer of SSD and of MobileNet-YOLO."""

from isobrew.errors import require
from isobrew.frontends.caffe.data.annotated.augmentation import Augmentation
from isobrew.frontends.caffe.data.annotated.sampling import BatchSamplers, Jitter, Sampler
from isobrew.frontends.caffe.data.annotated.source import AnnotatedSource, SsdTruth, YoloTruth
from isobrew.frontends.caffe.data.prefetch import Team
from isobrew.frontends.caffe.data.source import RandomStream, Source
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.frontends.caffe.layers.sources.files import Data, warn_ignored


@register("AnnotatedData", fork=Fork.SSD)
class AnnotatedData(Data):
    """Augmented pictures, and their objects if there is a second top, from a database of AnnotatedDatums."""

    top_count = (1, 3)

    def open(self, settings: Message, stream: RandomStream) -> Source:
        own = self.spec.annotated_data_param
        require(len(self.spec.top) < 3, "isobrew does not have MobileNet-YOLO's third top, the segmentation")
        require(own.yolo_data_type in (0, 1), f"yolo_data_type must be 0 or 1, not {own.yolo_data_type}")
        warms_up = own.yolo_data_type and own.train_diffcult and own.difficult_label_warmup
        require(not warms_up, "isobrew does not have difficult_label_warmup: remove it, or set train_diffcult: false")
        if settings.force_encoded_color and not self.spec.transform_param.force_color:
            warn_ignored(self, "force_encoded_color", "use force_color in transform_param")
        team = Team(settings.threads)
        augmentation = Augmentation(self.spec.transform_param, self._sampler(own), self.is_training, stream, team)
        covers = any(fitting.covers for fitting in augmentation.fittings)
        require(not covers or settings.batch_size == 1, "FIT_SMALL_SIZE gives many sizes, so it needs batch_size: 1")
        truth = YoloTruth(own.train_diffcult) if own.yolo_data_type else SsdTruth()
        return AnnotatedSource(settings, stream, augmentation, truth, own.HasField("anno_type"))

    def _sampler(self, own: Message) -> Sampler | None:
        if own.batch_sampler:
            return BatchSamplers(own.batch_sampler)
        is_yolos = self.net_fork is Fork.YOLO or own.HasField("yolo_data_type") or own.HasField("yolo_data_jitter")
        return Jitter(own.yolo_data_jitter) if is_yolos and own.yolo_data_jitter else None
