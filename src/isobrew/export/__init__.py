"""A Caffe net as an ONNX model."""
