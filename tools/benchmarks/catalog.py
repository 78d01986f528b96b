"""The names of the workloads, for those who should not have to import PyTorch."""

MODELS = ("minilm", "bert", "distilgpt2", "resnet50")
EXTRA_MODELS = ("minilm_dynamic", "vit", "whisper")
KERNELS = ("matmul", "linear_gelu", "softmax", "layernorm", "argmax", "attention", "conv3x3")
GROUPS = {"models": MODELS, "extra": EXTRA_MODELS, "kernels": KERNELS}
