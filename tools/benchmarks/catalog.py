"""The names of the workloads, for those who should not have to import PyTorch."""

MODELS = ("minilm", "bert", "distilgpt2", "resnet50")
EXTRA_MODELS = ("minilm_dynamic", "vit", "whisper")
KINDS = (
    "mobilenet_v2",
    "efficientnet",
    "convnext",
    "wav2vec2",
    "unet",
    "lstm",
    "segformer",
    "swin",
)
KERNELS = ("matmul", "linear_gelu", "softmax", "layernorm", "argmax", "attention", "conv3x3")
GROUPS = {"models": MODELS, "extra": EXTRA_MODELS, "kinds": KINDS, "kernels": KERNELS}
