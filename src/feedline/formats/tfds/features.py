"""features.json as a tree of dicts, with a `Feature` for each leaf."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from feedline.description import tagged
from feedline.elements.spec import as_dtype
from feedline.elements.structure import leaves
from feedline.formats.tfds.folder import MISSTATEMENTS

Shape = tuple[int | None, ...]
STRING = "string"
BFLOAT16 = "bfloat16"  # NumPy lacks it, and float32 holds it exactly.
_MOST_VALUES = 2**31  # A record has fewer bytes than this.
_PACKAGE = "tensorflow_datasets."

# The kind of content that each class has. Folders from before 2022 name only the class.
_KINDS = {
    "FeaturesDict": "featuresDict",
    "Sequence": "sequence",
    "Dataset": "sequence",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "ClassLabel": "classLabel",
    "Image": "image",
    "LabeledImage": "image",
    "Video": "video",
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
}


@tagged("tfds_feature")
@dataclass(frozen=True)
class Feature:
    """Arrays of `shape`, inside sequences of `lengths`, outermost first. `key` is its name in a record."""

    key: str
    lengths: Shape
    dtype: str
    shape: Shape = ()
    encoding: str = "none"  # With "bytes" or "zlib", each array is stored as one raw or compressed string.
    optional: bool = False


def read_features(described: Any, columns: Sequence[str] | None) -> Any:
    """Parses the content of features.json into a tree of `Feature`. `columns` are the top-level features to keep."""
    try:
        tree = _tree(described, "", ())
    except MISSTATEMENTS as error:
        raise ValueError(f"features.json lacks or misstates {error}. Copy it again.") from None
    if columns is not None and not isinstance(tree, ValueError):
        if isinstance(columns, str):
            raise TypeError(f"columns is a list of names, such as [{columns!r}].")
        if missing := [name for name in columns if name not in tree]:
            raise ValueError(f"The dataset has no feature {missing[0]!r}. It has {', '.join(map(repr, tree))}.")
        tree = {name: tree[name] for name in columns}
    for leaf in leaves(tree):
        if isinstance(leaf, ValueError):
            raise leaf
        if leaf.encoding == "none" and math.prod(filter(None, leaf.lengths + leaf.shape)) >= _MOST_VALUES:
            raise _unreadable(leaf.key, "has a shape that is too large for any record")
    return tree


def _tree(node: Any, key: str, lengths: Shape) -> Any:
    """Builds the tree below `node`. An unreadable feature becomes an error value, since `columns` may leave it out."""
    class_name, kind, content = _content(node)

    def inner(name: str) -> str:
        return f"{key}/{name}" if key else name

    match kind:
        case "featuresDict":
            children = sorted(content.get("features", {}).items())
            return {name: _tree(child, inner(name), lengths) for name, child in children}
        case "sequence":
            return _tree(content["feature"], key, (*lengths, _size(content.get("length", 0))))
        case "translation" if class_name.endswith("VariableLanguages") or content.get("variableLanguagesPerExample"):
            return {name: Feature(inner(name), (*lengths, None), STRING) for name in ("language", "translation")}
        case "translation":
            return {name: Feature(inner(name), lengths, STRING) for name in sorted(map(str, content["languages"]))}
        case "text" if content.get("use_encoder"):
            return Feature(key, lengths, "int64", (None,))
        case "text":  # The file does not say whether a text is optional.
            return Feature(key, lengths, STRING, optional=not lengths)
        case "classLabel":
            return Feature(key, lengths, "int64")
        case "boundingBox":
            return Feature(key, lengths, "float32", (4,))
        case "video":
            return Feature(key, (*lengths, (_shape(content) or (None,))[0]), STRING)
        case "image":
            return Feature(key, lengths, STRING)
        case "audio" if content.get("lazyDecode") or content.get("lazy_decode"):
            return Feature(key, lengths, STRING)
        case "tensor" | "audio":
            encoding = (content.get("encoding") or "none").lower()
            optional = bool(content.get("optional")) and not lengths
            return _checked(Feature(key, lengths, content["dtype"], _shape(content), encoding, optional))
    return _unreadable(key, f"is a {class_name}, which only its own code can decode")


def _checked(feature: Feature) -> Feature | ValueError:
    varying = (feature.shape + feature.lengths * (len(feature.lengths) == 1)).count(None)
    if not _is_dtype(feature.dtype):
        return _unreadable(feature.key, f"has the unknown dtype {feature.dtype!r}")
    if feature.encoding not in ("none", "bytes", "zlib"):
        return _unreadable(feature.key, f"has the unknown encoding {feature.encoding!r}")
    if feature.encoding == "none" and varying > (len(feature.lengths) < 2):
        return _unreadable(feature.key, "has several axes that vary and no encoding, so its shape was not stored")
    return feature


def _is_dtype(name: Any) -> bool:
    try:
        return isinstance(name, str) and (name == BFLOAT16 or as_dtype(name).kind in "biufcO")
    except (TypeError, ValueError, SyntaxError):
        return False


def _unreadable(key: str, reason: str) -> ValueError:
    return ValueError(f"Feature {key!r} {reason}. Leave it out with columns=, or parse the records yourself.")


def _content(node: dict[str, Any]) -> tuple[str, str | None, dict[str, Any]]:
    """A feature's class, its kind and its settings."""
    class_name = str(node.get("pythonClassName") or node.get("type"))
    kind = next((kind for kind in _KINDS.values() if kind in node), None)
    if not node.get("pythonClassName", _PACKAGE).startswith(_PACKAGE):
        return class_name, None, {}  # A subclass is described as its base is, but may decode in another way.
    if kind:
        content = node[kind]
    else:
        kind = _KINDS.get(class_name.rpartition(".")[2]) if class_name.startswith(_PACKAGE) else None
        content = node["content"] if "type" in node else node["jsonFeature"]["json"] if kind else {}
        content = json.loads(content) if isinstance(content, str) else content
        if kind == "featuresDict" and not node.get("proto_cls"):
            content = {"features": content}
    return class_name, kind, content


def _size(size: Any) -> int | None:
    return None if size is None or int(size) < 0 else int(size)


def _shape(content: dict[str, Any]) -> Shape:
    shape = content.get("shape") or ()
    return tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))
