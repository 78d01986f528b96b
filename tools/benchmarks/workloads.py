"""The benchmark's models and kernels, as PyTorch modules with seeded inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_IMAGE = (1, 3, 224, 224)


@dataclass(frozen=True)
class Workload:
    module: nn.Module
    inputs: tuple[torch.Tensor, ...]
    # Every input's dimension 1 is one dynamic length with this bound.
    max_length: int | None = None


class Apply(nn.Module):
    """A function as a module. It gets the layers, which hold the weights, before the inputs."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*self.layers, *inputs)


def _pretrained(kind: str, name: str) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def _tokens(length: int, padding: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    mask = torch.ones(1, length, dtype=torch.int64)
    mask[:, length - padding :] = 0
    return torch.randint(1000, 30000, (1, length)), mask


def minilm(max_length: int | None = None) -> Workload:
    def embed(model: nn.Module, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state
        weights = mask.unsqueeze(-1).float()
        mean = (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        return functional.normalize(mean, dim=1)

    model = _pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")
    return Workload(Apply(embed, model), _tokens(128, padding=9), max_length)


def bert() -> Workload:
    def predict(model: nn.Module, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return model(input_ids=ids, attention_mask=mask).logits.argmax(-1)

    model = _pretrained("AutoModelForMaskedLM", "google-bert/bert-base-uncased")
    return Workload(Apply(predict, model), _tokens(128, padding=9))


def distilgpt2() -> Workload:
    def logits(model: nn.Module, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return model(input_ids=ids, attention_mask=mask, use_cache=False).logits

    model = _pretrained("AutoModelForCausalLM", "distilbert/distilgpt2")
    return Workload(Apply(logits, model), _tokens(64))


def _classifier(name: str) -> Workload:
    model = _pretrained("AutoModelForImageClassification", name)
    return _kernel(Apply(lambda model, pixels: model(pixels).logits, model), _IMAGE)


def whisper() -> Workload:
    encoder = _pretrained("AutoModel", "openai/whisper-tiny").get_submodule("encoder")
    return Workload(
        Apply(lambda model, features: model(features).last_hidden_state, encoder),
        (torch.randn(1, 80, 3000) * 0.5,),
    )


def _seeded(kind: str, shape: tuple[int, ...], **settings: Any) -> Workload:
    """A transformers model with random weights. Its result is its first output."""
    import transformers

    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**settings)).eval()
    # Without statistics that fit the weights, activations shrink to subnormal numbers.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
            layer.train().momentum = 1.0
    with torch.no_grad():
        model(torch.randn(2, *shape[1:]))
    return _kernel(Apply(lambda model, x: model(x)[0], model), shape)


def efficientnet() -> Workload:
    """B0. The configuration's defaults are those of B7."""
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    return _seeded("EfficientNetForImageClassification", _IMAGE, num_labels=1000, **sizes)


class UNet(nn.Module):
    """Three levels with group norm. It goes up once by transposed convolution, once bilinearly."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.top = self._block(3, width)
        self.middle = self._block(width, 2 * width)
        self.bottom = self._block(2 * width, 4 * width)
        self.up = nn.ConvTranspose2d(4 * width, 2 * width, 4, stride=2, padding=1)
        self.middle_again = self._block(4 * width, 2 * width)
        self.top_again = self._block(3 * width, width)
        self.head = nn.Conv2d(width, 4, 1)

    @staticmethod
    def _block(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (inputs, outputs):
            norm = nn.GroupNorm(8, outputs)
            nn.init.normal_(norm.weight, mean=1.0, std=0.1)
            nn.init.normal_(norm.bias, std=0.1)
            layers += [nn.Conv2d(channels, outputs, 3, padding=1), norm, nn.SiLU()]
        return nn.Sequential(*layers)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        top = self.top(image)
        middle = self.middle(functional.max_pool2d(top, 2))
        bottom = self.bottom(functional.max_pool2d(middle, 2))
        middle = self.middle_again(torch.cat([self.up(bottom), middle], 1))
        resized = functional.interpolate(middle, scale_factor=2, mode="bilinear")
        return self.head(self.top_again(torch.cat([resized, top], 1)))


def lstm() -> Workload:
    layers = nn.LSTM(256, 512, num_layers=2, batch_first=True)
    return _kernel(Apply(lambda layers, x: layers(x)[0], layers), (1, 100, 256))


def _kernel(module: nn.Module, *shapes: tuple[int, ...]) -> Workload:
    return Workload(module, tuple(torch.randn(shape) for shape in shapes))


def layernorm() -> Workload:
    layer = nn.LayerNorm(768)
    # The default weights are all ones and zeros, which a compiler could fold away.
    nn.init.normal_(layer.weight, mean=1.0, std=0.1)
    nn.init.normal_(layer.bias, std=0.1)
    return _kernel(layer, (4096, 768))


BUILDERS: dict[str, Callable[[], Workload]] = {
    "minilm": minilm,
    "minilm_dynamic": lambda: minilm(max_length=512),
    "bert": bert,
    "distilgpt2": distilgpt2,
    "resnet50": lambda: _classifier("microsoft/resnet-50"),
    "vit": lambda: _classifier("google/vit-base-patch16-224"),
    "whisper": whisper,
    "mobilenet_v2": lambda: _seeded("MobileNetV2ForImageClassification", _IMAGE, num_labels=1000),
    "efficientnet": efficientnet,
    "convnext": lambda: _seeded("ConvNextForImageClassification", _IMAGE, num_labels=1000),
    "wav2vec2": lambda: _seeded("Wav2Vec2Model", (1, 32000)),
    "unet": lambda: _kernel(UNet(), (1, 3, 128, 128)),
    "lstm": lstm,
    "segformer": lambda: _seeded(
        "SegformerForSemanticSegmentation", (1, 3, 256, 256), num_labels=150
    ),
    "swin": lambda: _seeded("SwinForImageClassification", _IMAGE, num_labels=1000),
    "matmul": lambda: _kernel(Apply(torch.matmul), (1024, 1024), (1024, 1024)),
    "linear_gelu": lambda: _kernel(nn.Sequential(nn.Linear(768, 3072), nn.GELU()), (128, 768)),
    "softmax": lambda: _kernel(nn.Softmax(-1), (4096, 1024)),
    "layernorm": layernorm,
    "argmax": lambda: _kernel(Apply(lambda x: x.argmax(-1)), (512, 512, 32)),
    "attention": lambda: _kernel(
        Apply(functional.scaled_dot_product_attention), *[(1, 12, 512, 64)] * 3
    ),
    "conv3x3": lambda: _kernel(nn.Conv2d(64, 64, 3, padding=1, bias=False), (1, 64, 56, 56)),
}


def build(name: str) -> Workload:
    """The same weights and inputs in every process."""
    torch.manual_seed(0)
    workload = BUILDERS[name]()
    workload.module.eval()
    return workload
