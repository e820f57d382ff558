"""Input functions in the usual shapes. Each takes `tf`, TensorFlow or `feedline.tf`, and has a writer of its data.

Without `training` they neither shuffle nor draw, so both imports give the same batches.
"""

import numpy as np

MEANS = [123.68, 116.78, 103.94]
LENGTH, PREDICTIONS = 128, 20
WORDS = [f"word{number}" for number in range(5000)]
RATINGS = {"id": 0, "user": "", "item": "", "genres": "", "age": 0.0, "price": 0.0, "hour": 0, "rating": 0.0}


def imagenet(tf, files, training, batch_size=64, side=224):
    def parse(record):
        features = {
            "image": tf.io.FixedLenFeature([], tf.string, default_value=""),
            "label": tf.io.FixedLenFeature([], tf.int64, default_value=-1),
        }
        features.update({f"box/{edge}": tf.io.VarLenFeature(tf.float32) for edge in ("ymin", "xmin", "ymax", "xmax")})
        parsed = tf.io.parse_single_example(record, features)
        edges = [tf.expand_dims(parsed[f"box/{edge}"].values, 0) for edge in ("ymin", "xmin", "ymax", "xmax")]
        boxes = tf.transpose(tf.expand_dims(tf.concat(edges, 0), 0), [0, 2, 1])
        return parsed["image"], tf.cast(parsed["label"], tf.int32), boxes

    def random_window(shape, boxes):
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            shape,
            boxes,
            min_object_covered=0.1,
            aspect_ratio_range=[0.75, 1.33],
            area_range=[0.08, 1.0],
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        (top, left, _), (height, width, _) = tf.unstack(begin), tf.unstack(size)
        return tf.stack([top, left, height, width])

    def central_window(shape):
        size = tf.cast(0.875 * tf.cast(tf.minimum(shape[0], shape[1]), tf.float32), tf.int32)
        return tf.stack([(shape[0] - size) // 2, (shape[1] - size) // 2, size, size])

    def prepare(record):
        encoded, label, boxes = parse(record)
        shape = tf.image.extract_jpeg_shape(encoded)
        window = random_window(shape, boxes) if training else central_window(shape)
        image = tf.image.decode_and_crop_jpeg(encoded, window, channels=3, dct_method="INTEGER_ACCURATE")
        if training:
            image = tf.image.random_flip_left_right(image)
        image = tf.image.resize(image, [side, side])
        image.set_shape([side, side, 3])
        return image - tf.constant(MEANS, shape=[1, 1, 3]), label

    ds = tf.data.Dataset.list_files(files, shuffle=training)
    ds = ds.interleave(tf.data.TFRecordDataset, cycle_length=4, num_parallel_calls=tf.data.experimental.AUTOTUNE)
    if training:
        ds = ds.shuffle(512)
    ds = ds.map(prepare, num_parallel_calls=tf.data.experimental.AUTOTUNE)
    options = tf.data.Options()
    options.experimental_slack = True
    return ds.batch(batch_size, drop_remainder=training).with_options(options)


def keras_recipe(tf, files, training, batch_size=32, side=160):
    def decode_image(image):
        image = tf.image.decode_jpeg(image, channels=3, dct_method="INTEGER_ACCURATE")
        return tf.image.resize(image, (side, side)) / 255.0

    def read_tfrecord(example):
        description = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
        example = tf.io.parse_single_example(example, description)
        return decode_image(example["image"]), tf.cast(example["label"], tf.int32)

    def augment(image, label):
        return tf.image.random_brightness(tf.image.random_flip_left_right(image), 0.1), label

    ds = tf.data.TFRecordDataset(tf.io.gfile.glob(files), num_parallel_reads=4)
    ds = ds.map(read_tfrecord, num_parallel_calls=tf.data.AUTOTUNE)
    if training:
        ds = ds.map(augment, num_parallel_calls=tf.data.AUTOTUNE).shuffle(256)
    return ds.batch(batch_size)


def bert(tf, files, training, batch_size=256):
    name_to_features = {
        **{name: tf.io.FixedLenFeature([LENGTH], tf.int64) for name in ("input_ids", "input_mask", "segment_ids")},
        **{name: tf.io.FixedLenFeature([PREDICTIONS], tf.int64) for name in ("masked_lm_positions", "masked_lm_ids")},
        "masked_lm_weights": tf.io.FixedLenFeature([PREDICTIONS], tf.float32),
        "next_sentence_labels": tf.io.FixedLenFeature([1], tf.int64),
    }

    def decode(record):
        example = tf.io.parse_single_example(record, name_to_features)
        for name in list(example.keys()):
            if example[name].dtype == tf.int64:
                example[name] = tf.cast(example[name], tf.int32)
        return example

    def select(example):
        inputs = {name: value for name, value in example.items() if name != "next_sentence_labels"}
        return inputs, example["next_sentence_labels"]

    ds = tf.data.Dataset.from_tensor_slices(tf.constant(files))
    if training:
        ds = ds.shuffle(len(files))
    ds = ds.interleave(tf.data.TFRecordDataset, cycle_length=4, num_parallel_calls=tf.data.AUTOTUNE)
    if training:
        ds = ds.shuffle(100)
    ds = ds.map(decode, num_parallel_calls=tf.data.AUTOTUNE).map(select, num_parallel_calls=tf.data.AUTOTUNE)
    return ds.batch(batch_size)


def labelled_text(tf, files, training, batch_size=64):
    ids = tf.range(len(WORDS), dtype=tf.int64)
    table = tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer(WORDS, ids), num_oov_buckets=100)

    def encode(line):
        fields = tf.strings.split(line, "\t")
        text = tf.strings.regex_replace(tf.strings.lower(fields[2]), "[.,!]", "")
        tokens = table.lookup(tf.strings.split(text))
        number = tf.strings.to_number(fields[0], tf.int32)
        return {"id": number, "tokens": tokens[:200]}, tf.cast(fields[1] == "good", tf.int32)

    ds = tf.data.TextLineDataset(files).filter(lambda line: tf.strings.length(line) > 0)
    if training:
        ds = ds.shuffle(10_000)
    ds = ds.map(encode, num_parallel_calls=tf.data.AUTOTUNE)
    return ds.bucket_by_sequence_length(lambda x, y: tf.shape(x["tokens"])[0], [40, 80], [batch_size] * 3)


def csv_recommender(tf, files, training, batch_size=512):
    def engineer(features, rating):
        inputs = {name: tf.strings.to_hash_bucket_fast(features[name], 10_000) for name in ("user", "item")}
        genres = tf.strings.split(features["genres"], "|").to_tensor(shape=[None, 3])
        inputs["genres"] = tf.strings.to_hash_bucket_fast(genres, 32)
        inputs["dense"] = tf.stack([features["age"] / 100, tf.math.log1p(features["price"])], axis=1)
        inputs["hour"], inputs["id"] = tf.one_hot(features["hour"], 24), features["id"]
        return inputs, tf.where(rating >= 4, 1.0, 0.0)

    ds = tf.data.experimental.make_csv_dataset(
        files, batch_size, column_defaults=list(RATINGS.values()), label_name="rating", num_epochs=1, shuffle=training
    )
    return ds.map(engineer, num_parallel_calls=tf.data.AUTOTUNE)


def csv_lines(tf, files, training, batch_size=512):
    """The same table by the other usual way."""

    def decode(lines):
        features = dict(zip(RATINGS, tf.io.decode_csv(lines, [[default] for default in RATINGS.values()])))
        return features, features.pop("rating")

    ds = tf.data.Dataset.from_tensor_slices(files).flat_map(lambda path: tf.data.TextLineDataset(path).skip(1))
    if training:
        ds = ds.shuffle(10_000)
    return ds.batch(batch_size).map(decode, num_parallel_calls=tf.data.AUTOTUNE)


def _shards(folder, rows, shards):
    return [(folder / f"{shard}", range(shard, rows, shards)) for shard in range(shards)]


def write_bert(tf, folder, rows, shards):
    rng = np.random.default_rng(0)

    def integers(values):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=list(values)))

    for path, numbers in _shards(folder, rows, shards):
        with tf.io.TFRecordWriter(str(path)) as writer:
            for number in numbers:
                used = np.arange(LENGTH) < rng.integers(LENGTH // 2, LENGTH)
                features = {
                    "input_ids": integers([number, *(rng.integers(1, 30_000, LENGTH) * used)[1:]]),
                    "input_mask": integers(used * 1),
                    "segment_ids": integers((np.arange(LENGTH) > 30) * used * 1),
                    "masked_lm_positions": integers(rng.integers(1, LENGTH // 2, PREDICTIONS)),
                    "masked_lm_ids": integers(rng.integers(1, 30_000, PREDICTIONS)),
                    "masked_lm_weights": tf.train.Feature(float_list=tf.train.FloatList(value=[1.0] * PREDICTIONS)),
                    "next_sentence_labels": integers([number % 2]),
                }
                writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


def write_reviews(folder, rows, shards):
    rng = np.random.default_rng(0)
    words = np.array(
        [*WORDS, *(f"{word.title()}," for word in WORDS[:500]), *(f"rare{n}." for n in range(200))], object
    )
    for path, numbers in _shards(folder, rows, shards):
        texts = (" ".join(rng.choice(words, rng.integers(5, 120))) for _ in numbers)
        path.write_text(
            "".join(f"{n}\t{('good', 'bad')[n % 3 > 0]}\t{text}\n" for n, text in zip(numbers, texts)) + "\n"
        )


def write_ratings(folder, rows, shards):
    rng = np.random.default_rng(0)
    genres = ["drama", "comedy", "action", "drama|war", "comedy|romance|musical", ""]
    for path, numbers in _shards(folder, rows, shards):
        draws = rng.integers(0, [50_000, 5000, len(genres), 80, 10_000, 24, 5], (len(numbers), 7)).tolist()
        lines = (
            f"{n},u{user},item-{item},{genres[genre]},{age or ''},{price / 100},{hour},{rating + 1}\n"
            for n, (user, item, genre, age, price, hour, rating) in zip(numbers, draws)
        )
        path.write_text(",".join(RATINGS) + "\n" + "".join(lines))
