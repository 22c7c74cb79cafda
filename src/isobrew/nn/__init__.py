"""Mathematics and its gradients, each once, for both front ends. It knows no model format and no device."""
