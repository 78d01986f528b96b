"""Choose how an attention is computed: in tiles of queries, or one query at a time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from flowir.kernel.loops import branch
from flowir.kernel.tensors import Attention
from flowir.targets.cpu.kernels.attention_keys import VisibleKeys
from flowir.targets.cpu.kernels.attention_query import SingleQueries
from flowir.targets.cpu.kernels.attention_tiles import QueryTiles
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue

# With more, it pays to pack the keys and values for tiles.
_FEW_QUERIES = 2


@dataclass(frozen=True)
class AttentionKernel:
    e: CpuEmitter
    stage: Attention
    epilogue: Epilogue

    def emit(self) -> None:
        e, queries, keys = self.e, self.stage.query.shape[-2], self.stage.key.shape[-2]
        parts, visible = (e, self.stage, self.epilogue), VisibleKeys(e, self.stage)
        if queries.constant is not None and queries.constant <= _FEW_QUERIES:
            SingleQueries(*parts, queries.constant).emit(visible)
        elif queries.constant is not None or queries == keys:
            QueryTiles(*parts).emit(visible)
        else:
            few, many = SingleQueries(*parts, _FEW_QUERIES), QueryTiles(*parts)
            is_few = e.compare("sle", queries, _FEW_QUERIES)
            branch(e, is_few, partial(few.emit, visible), partial(many.emit, visible))
