"""Folders built by the real tensorflow-datasets, from generated data."""

import numpy as np

LENGTHS = {"train": 37, "test": 10}
SHARDS = 4


def described(tfds):
    """For each feature: its connector, and a function of a generator and a size that makes a value."""
    f = tfds.features

    def numbers(dtype, *shape):
        return lambda rng, n: (rng.random([n if size is None else size for size in shape]) * 100).astype(dtype)

    def tensor(dtype, *shape, **options):
        return f.Tensor(shape=shape, dtype=dtype, **options), numbers(dtype, *shape)

    def many(pair, length=None, kind=f.Sequence):
        feature, make = pair
        return kind(feature, length=length), lambda rng, n: [make(rng, n) for _ in range(length or rng.integers(4))]

    def together(**pairs):
        return {k: pair[0] for k, pair in pairs.items()}, lambda rng, n: {k: p[1](rng, n) for k, p in pairs.items()}

    def columns(length=None, **pairs):
        def make(rng, n):
            return {key: [pair[1](rng, n) for _ in range(length or n - 1)] for key, pair in pairs.items()}

        return f.Sequence(together(**pairs)[0], length=length), make

    def optional(dtype, *shape):
        feature, make = tensor(dtype, *shape, optional=True)
        return feature, lambda rng, n: make(rng, n) if n % 2 else None

    text = f.Text(), lambda rng, n: "é" * n + "\0"
    image = f.Image(shape=(None, 2, 3)), numbers(np.uint8, None, 2, 3)
    label = f.ClassLabel(names=["a", "b", "c"]), lambda rng, n: n % 3
    box = f.BBoxFeature(), lambda rng, n: f.BBox(0.0, 0.25, n / 8, 1.0)
    return {
        "text": text,
        "label": label,
        "image": image,
        "depth": (f.Image(shape=(2, 2, 1), dtype=np.float32), numbers(np.float32, 2, 2, 1)),
        "video": (f.Video((None, 2, 2, 3)), numbers(np.uint8, None, 2, 2, 3)),
        "audio": (f.Audio(), numbers(np.int64, None)),
        "stereo": (f.Audio(shape=(None, 2), dtype=np.int16), numbers(np.int16, None, 2)),
        "pair": (f.Translation(["en", "de"]), lambda rng, n: {"en": "a" * n, "de": "b"}),
        "languages": (f.TranslationVariableLanguages(["en", "de"]), lambda rng, n: {"en": ["a"] * n, "de": "b"}),
        "scalar": (f.Scalar(np.float64), lambda rng, n: n / 3),
        "flag": (np.bool_, lambda rng, n: n % 2 == 0),
        "huge": (np.uint64, lambda rng, n: np.uint64(2**64 - n)),
        "matrix": tensor(np.float16, 2, 3),
        "frames": tensor(np.float32, None, 3),
        "wide": tensor(np.int8, 2, None),
        "raw": tensor(np.float64, 2, 2, encoding="bytes"),
        "raw_row": tensor(np.int32, None, 2, encoding="zlib"),
        "dynamic": tensor(np.uint8, None, None, 2, encoding="zlib"),
        "maybe": together(number=optional(np.int32), floats=optional(np.float32, 2)),
        "a/b": together(inner=together(words=many(text), three=many(label, 3))),
        "objects": columns(box=box, label=label, raw=tensor(np.int16, 2, encoding="zlib")),
        "squares": many(tensor(np.int32, None, None, encoding="bytes"), 2),
        "sentences": many(many(text)),
        "deep": many(many(many(tensor(np.int32, 2))), 2),
        "steps": many(
            together(action=tensor(np.float32, 2), seen=together(image=image, words=many(text))),
            kind=f.Dataset,
        ),
    }


def prepare(tfds, data_dir, file_format):
    """Returns the builder."""
    features = described(tfds)

    class Generated(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            connectors = {"id": np.int64, **{name: pair[0] for name, pair in features.items()}}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(connectors))

        def _split_generators(self, manager):
            return {name: self._generate_examples(1000 * i, size) for i, (name, size) in enumerate(LENGTHS.items())}

        def _generate_examples(self, first, size):
            for number in range(first, first + size):
                rng = np.random.default_rng(number)
                yield number, {"id": number, **{key: pair[1](rng, 1 + number % 4) for key, pair in features.items()}}

    builder = Generated(data_dir=data_dir, file_format=file_format)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=SHARDS)
    )
    return builder
