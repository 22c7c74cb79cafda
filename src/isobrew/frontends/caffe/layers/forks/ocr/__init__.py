"""The text recognition forks: CTPN, caffe_ocr and crnn.caffe."""

from . import axes, ctc_loss, decoding, indicator, lstm  # noqa: F401
