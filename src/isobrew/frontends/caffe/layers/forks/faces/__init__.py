"""CenterFace, SphereFace, NormFace and AM-Softmax."""
