"""The release, for the package's metadata and the modules that write it into files."""

__version__ = "0.2.0"
CAFFE_VERSION = "1.0.0"  # the release of Caffe whose interface is given
