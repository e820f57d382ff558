"""`TensorSpec` and its kin."""

from __future__ import annotations

from typing import Any

from feedline.elements.spec import ArraySpec
from feedline.elements.structure import is_branch, rebuild
from feedline.tf._core.dtypes import as_dtype
from feedline.tf._core.elements import SparseParts, SparseRows
from feedline.tf._core.shape import TensorShape


class _Spec:
    def __init__(self, shape: Any = None, dtype: Any = "float32") -> None:
        self.shape, self.dtype = TensorShape(shape), as_dtype(dtype)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        return self.dtype == spec_or_tensor.dtype and self.shape.is_compatible_with(spec_or_tensor.shape)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype!r})"


class TensorSpec(_Spec):
    """The `shape` and `dtype` of a tensor."""

    def __init__(self, shape: Any, dtype: Any = "float32", name: str | None = None) -> None:
        super().__init__(shape, dtype)
        self.name = name

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        return cls(tensor.shape, tensor.dtype, name)


class RaggedTensorSpec(_Spec):
    """The `shape` and `dtype` of a ragged tensor, of which `ragged_rank` axes vary."""

    def __init__(
        self, shape: Any = None, dtype: Any = "float32", ragged_rank: int | None = None, row_splits_dtype: Any = "int64"
    ) -> None:
        super().__init__(shape, dtype)
        self.ragged_rank = len(self.shape) - 1 if ragged_rank is None else ragged_rank


class SparseTensorSpec(_Spec):
    """The `shape` and `dtype` of a sparse tensor."""


def specs_of(signature: Any) -> Any:
    """Converts feedline's specs to TensorFlow's."""
    fields = getattr(signature, "_fields", None)
    if fields == SparseRows._fields:
        return SparseTensorSpec(signature[0].shape, signature[0].dtype)
    if fields == SparseParts._fields:
        *batch, rank = signature.dense_shape.shape
        return SparseTensorSpec([*batch, *[None] * rank], signature.values.dtype)
    if is_branch(signature):
        return rebuild(signature, map(specs_of, signature.values() if isinstance(signature, dict) else signature))
    leaf: ArraySpec = signature
    varying = [axis for axis, length in enumerate(leaf.shape or ()) if length is None]
    if leaf.ragged and varying and varying[-1]:
        return RaggedTensorSpec(leaf.shape, leaf.dtype, varying[-1])
    return TensorSpec(leaf.shape, leaf.dtype)
