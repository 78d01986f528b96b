"""A plugin for FlowIR. Importing it declares its op and gives its passes their flags."""

from flowir_toy.lower import Lower
from flowir_toy.ops import LeakyRelu
from flowir_toy.regroup import Regroup

__all__ = ["LeakyRelu", "Lower", "Regroup"]
