"""The text recognition forks: CTPN, caffe_ocr and crnn.caffe."""

from . import axes, ctc_loss, decoding, dense_block, indicator, lstm, sources  # noqa: F401
