from isobrew.scripts import run_script

from .patching import install

run_script("isobrew.dnn", install, "cv2.dnn reads Caffe's files with isobrew")
