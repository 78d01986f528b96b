"""Quantize an exported workload with ONNX Runtime's tools: NAME.onnx to NAME-SCHEME.onnx."""

import argparse
import logging
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

_CALIBRATION_INPUTS = 4


class _Images(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Drawn as the workload's own input is, with another seed."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        random = np.random.default_rng(1)
        self._images = iter(random.standard_normal((_CALIBRATION_INPUTS, *shape), np.float32))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"in0": image} for image in self._images), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stem", type=Path)
    parser.add_argument("scheme", choices=("dynamic", "qdq"))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    partial = Path(f"{options.stem}-{options.scheme}.partial.onnx")
    # As the tools advise. It folds pads into convolutions, without which the peers are far slower.
    quantization.quant_pre_process(f"{options.stem}.onnx", partial, skip_symbolic_shape=True)
    model = onnx.load(partial)
    del model.graph.value_info[:]
    if options.scheme == "dynamic":
        quantization.quantize_dynamic(model, partial, ["MatMul", "Gather"], per_channel=True)
    else:
        images = _Images(np.load(f"{options.stem}.npz")["in0"].shape)
        # Unsigned activations and signed weights are what both peers run fastest.
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            model, partial, images, per_channel=True, activation_type=unsigned
        )
    partial.rename(f"{options.stem}-{options.scheme}.onnx")


if __name__ == "__main__":
    main()
