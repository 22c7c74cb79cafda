from isobrew.scripts import run_script

from .patching import install

run_script("isobrew.ort", install, "onnxruntime is isobrew")
