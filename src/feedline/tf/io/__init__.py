"""`tf.io`."""

from feedline.formats.tfrecord.shard import TFRecordOptions
from feedline.tf._core import missing
from feedline.tf.image import (
    decode_and_crop_jpeg,
    decode_bmp,
    decode_gif,
    decode_image,
    decode_jpeg,
    decode_png,
    encode_jpeg,
    encode_png,
    extract_jpeg_shape,
    is_jpeg,
)
from feedline.tf.io import gfile
from feedline.tf.io._bytes import (
    TFRecordWriter,
    decode_base64,
    decode_raw,
    encode_base64,
    matching_files,
    parse_tensor,
    read_file,
    serialize_tensor,
    write_file,
)
from feedline.tf.io._csv import decode_csv
from feedline.tf.io._parsing import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "RaggedFeature",
    "TFRecordOptions",
    "TFRecordWriter",
    "VarLenFeature",
    "decode_and_crop_jpeg",
    "decode_base64",
    "decode_bmp",
    "decode_csv",
    "decode_gif",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_raw",
    "encode_base64",
    "encode_jpeg",
    "encode_png",
    "extract_jpeg_shape",
    "gfile",
    "is_jpeg",
    "matching_files",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "parse_tensor",
    "read_file",
    "serialize_tensor",
    "write_file",
]  # fmt: skip
__getattr__ = missing(
    __name__,
    "Python on the string's bytes, with np.frombuffer for numbers",
    {
        "SparseFeature": "a VarLenFeature for the indices and one for the values, and then tf.SparseTensor",
        "decode_compressed": "gzip.decompress or zlib.decompress",
        "decode_json_example": "json.loads",
        "match_filenames_once": "tf.io.gfile.glob",
    },
)
