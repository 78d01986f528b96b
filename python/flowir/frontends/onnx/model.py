"""Read an ONNX model and its weights, from a file, from bytes or from a `ModelProto`."""

import math
import mmap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from flowir.errors import CompileError
from flowir.support.reads import note_read

# Before this, broadcasting was asked for by attributes. Rules know every later form of an op.
_OLDEST_OPSET = 7
_MOST_PROTOBUF_BYTES = 2**31 - 1
_LFS_POINTER = b"version https://git-lfs"
_BITS = {
    **dict.fromkeys((onnx.TensorProto.INT4, onnx.TensorProto.UINT4), 4),
    **dict.fromkeys((onnx.TensorProto.INT2, onnx.TensorProto.UINT2), 2),
}


class Damaged(ValueError):
    """The model breaks a rule of ONNX."""


def domain_of(spelling: str) -> str:
    return "" if spelling == "ai.onnx" else spelling


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def numpy_type(code: int) -> np.dtype:
    """The dtype of one of `TensorProto`'s element types."""
    if code not in helper.get_all_tensor_dtypes():
        raise Damaged(f"{code} is not an element type of ONNX")
    return helper.tensor_dtype_to_np_dtype(code)


class Model:
    """Weights are decoded when they are asked for. External ones are mapped, and never copied."""

    def __init__(self, source: Path | bytes | onnx.ModelProto, name: str) -> None:
        self.name = name
        self._path = source if isinstance(source, Path) else None
        self._files: dict[Path, mmap.mmap] = {}
        try:
            self.proto = _with_known_opset(_parsed(source))
        except Damaged as error:
            raise self.unreadable(error) from None
        self.opsets = opsets_of(self.proto.opset_import)
        self.functions = {
            (domain_of(each.domain), each.name, each.overload): each
            for each in self.proto.functions
        }

    def unreadable(self, reason: object) -> CompileError:
        return CompileError(f"{self.name}: cannot read this ONNX model: {reason}")

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._dense(tensor)
        dtype = numpy_type(tensor.data_type)
        try:
            if min(tensor.dims, default=0) < 0:
                raise Damaged("a size is negative")
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor)
            bits = _BITS.get(tensor.data_type, 8 * dtype.itemsize)
            data = self._external(tensor, -(-math.prod(tensor.dims) * bits // 8))
            if tensor.data_type not in _BITS:
                return np.frombuffer(data, dtype).reshape(tuple(tensor.dims))
            packed = {"data_type": tensor.data_type, "dims": tensor.dims, "raw_data": bytes(data)}
            return numpy_helper.to_array(onnx.TensorProto(**packed))
        except (ValueError, TypeError, OverflowError) as error:
            raise Damaged(f"tensor '{tensor.name}': {error}") from None

    def _dense(self, tensor: onnx.SparseTensorProto) -> np.ndarray:
        values, positions = self.array(tensor.values), self.array(tensor.indices)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            if positions.ndim == 2:
                positions = np.ravel_multi_index(tuple(positions.T), dense.shape)
            dense.reshape(-1)[positions] = values
        except (ValueError, IndexError, MemoryError) as error:
            raise Damaged(f"sparse tensor '{tensor.values.name}': {error}") from None
        return dense

    def _external(self, tensor: onnx.TensorProto, size: int) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, start = entries.get("location", ""), int(entries.get("offset", 0))
        if int(entries.get("length", size)) != size:
            raise Damaged(f"its shape needs {size} bytes, but its length is {entries['length']}")
        if size == 0:
            return memoryview(b"")
        named, path = self._beside(location)
        try:
            note_read(named)
            if not 0 <= start <= path.stat().st_size - size or not path.is_file():
                raise Damaged(f"'{location}' does not hold {size} bytes at offset {start}")
            if path not in self._files:
                with path.open("rb") as file:
                    self._files[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise Damaged(f"cannot read its file '{location}': {error.strerror}") from None
        return memoryview(self._files[path])[start : start + size]

    def _beside(self, location: str) -> tuple[Path, Path]:
        """The path of a file as the model names it, and with its links followed.

        A model may name files in its folder, or in the one that its own link leads to.
        Hugging Face's cache links both the model and its weights into one folder of blobs.
        """
        if self._path is None:
            raise Damaged(f"its data is in the file '{location}': give the model's path instead")
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise Damaged(f"its file '{location}' is outside the model's folder")
        named = self._path.parent / location
        try:
            path = named.resolve()
        except (OSError, RuntimeError):
            raise Damaged(f"cannot follow the links to its file '{location}'") from None
        folders = self._path.parent.resolve(), self._path.resolve().parent
        if not any(path.is_relative_to(folder) for folder in folders):
            raise Damaged(f"its file '{location}' is a link that leaves the model's folder")
        return named, path


def _parsed(source: Path | bytes | onnx.ModelProto) -> onnx.ModelProto:
    if isinstance(source, Path):
        if source.stat().st_size > _MOST_PROTOBUF_BYTES:
            raise Damaged("protobuf holds at most 2 GiB; save the weights as external data")
        source = source.read_bytes()
        if source.startswith(_LFS_POINTER):
            raise Damaged("it is only a pointer of Git LFS; fetch the model with `git lfs pull`")
    try:
        proto = onnx.load_model_from_string(source) if isinstance(source, bytes) else source
    except DecodeError:
        raise Damaged("it is cut short, damaged or in another format") from None
    if not proto.HasField("graph"):
        raise Damaged("it has no graph")
    if not proto.opset_import and proto.ir_version >= 3:
        raise Damaged("it names no opset")
    return proto


def _with_known_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    version = opsets_of(proto.opset_import).get("", _OLDEST_OPSET if proto.opset_import else 1)
    if version > onnx.defs.onnx_opset_version():
        raise Damaged(f"opset {version} is newer than onnx {onnx.__version__}, which is installed")
    if version >= _OLDEST_OPSET:
        return proto
    try:
        return onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
    except Exception as error:  # The converter's errors share no base class.
        raise Damaged(f"opset {version} cannot be converted to a newer one: {error}") from None
