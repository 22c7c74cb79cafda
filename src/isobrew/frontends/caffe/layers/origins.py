"""Where the layer types and fields that BVLC's release 1.0 lacks come from."""

import enum


class Fork(enum.StrEnum):
    """Many forks have copied from the one named here."""

    MASTER = "BVLC's master, after 1.0"
    BVLC = "BVLC Caffe"
    SSD = "SSD (weiliu89/caffe)"
    MOBILENET_SSD = "SSD with ReLU6 (chuanqi305/ssd)"
    REFINEDET = "RefineDet (sfzhang15/RefineDet)"
    YOLO = "MobileNet-YOLO (eric612/MobileNet-YOLO)"
    FAST_RCNN = "Fast R-CNN (rbgirshick/caffe-fast-rcnn)"
    RFCN = "R-FCN (daijifeng001/caffe-rfcn)"
    PVANET = "PVANet (sanghoon/caffe)"
    DEEPLAB = "DeepLab or PSPNet (hszhao/PSPNet)"
    HED = "HED (s9xie/hed)"
    CENTERFACE = "CenterFace (ydwen/caffe-face)"
    SPHEREFACE = "SphereFace (wy1iu/sphereface)"
    HAPPYNEAR = "NormFace and AM-Softmax (happynear/caffe-windows)"
    CTPN = "CTPN (tianzhi0549/CTPN)"
    OCR = "caffe_ocr (senlinuc/caffe_ocr)"
    CRNN = "CRNN (yalecyu/crnn.caffe)"
    SEGNET = "SegNet (alexgkendall/caffe-segnet)"
    SEGNET_OR_PSPNET = "SegNet or PSPNet"
    YOLO_OR_SEGNET = "a YOLO port (ChenYingpeng/darknet2caffe) or SegNet"
    PYTORCHTOCAFFE = "PytorchToCaffe (xxradon/PytorchToCaffe)"
    CAFFE_PLUS = "caffe_plus (jnulzl/caffe_plus)"
    ASCEND = "Huawei's Ascend"
    MOBILENET_V3 = "MobileNetV3 (aovoc/caffe)"
    SHUFFLENET = "ShuffleNet (farmingyard/ShuffleNet)"
    MOBILENET = "yonghenglh6/DepthwiseConvolution"
    SENET = "SENet (hujie-frank/SENet)"
    WAIFU2X = "waifu2x (lltcggie/caffe)"
    VIDEO_CAFFE = "video-caffe (chuckcho/video-caffe)"
    PULL_REQUEST_3057 = "BVLC's pull request 3057"
    INTEL = "Intel Caffe (intel/caffe)"
    NVCAFFE = "NVCaffe (NVIDIA/caffe)"
    FLOWNET = "FlowNet2 (lmb-freiburg/flownet2)"
    OPENCV = "OpenCV's DNN module"


# What may follow `# fork:` on a prototxt's first line.
FORK_NAMES = {fork.name.lower(): fork for fork in Fork if "_OR_" not in fork.name} | {
    "pspnet": Fork.DEEPLAB,
    "fastrcnn": Fork.FAST_RCNN,
    "frcnn": Fork.FAST_RCNN,
}
