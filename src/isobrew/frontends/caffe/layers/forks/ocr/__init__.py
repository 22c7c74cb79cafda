"""CTPN, caffe_ocr and CRNN."""
