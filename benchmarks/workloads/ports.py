"""The same input functions under `import tensorflow as tf` and `import feedline.tf as tf`."""

from benchmarks import data, ports
from benchmarks.timing import contestant, race_feedline, race_tensorflow

# Each function with its data set, that one's size, and where a batch has its elements' numbers.
PORTS = {
    "imagenet": (ports.imagenet, "images", data.IMAGE_ROWS, lambda batch: batch[1]),
    "keras-recipe": (ports.keras_recipe, "images", data.IMAGE_ROWS, lambda batch: batch[1]),
    "bert": (ports.bert, "bert", data.BERT_ROWS, lambda batch: batch[0]["input_ids"]),
    "labelled-text": (ports.labelled_text, "reviews", data.REVIEW_ROWS, lambda batch: batch[0]["id"]),
    "csv-recommender": (ports.csv_recommender, "ratings", data.RATING_ROWS, lambda batch: batch[0]["id"]),
    "csv-lines": (ports.csv_lines, "ratings", data.RATING_ROWS, lambda batch: batch[0]["id"]),
}


def port_feedline(name):
    import feedline.tf as tf

    function, files, rows, ids = PORTS[name]
    return race_feedline(rows, ids, function(tf, data.files(files), training=True))


def port_tensorflow(name):
    import tensorflow as tf

    function, files, rows, ids = PORTS[name]
    return race_tensorflow(rows, ids, {"": function(tf, data.files(files), training=True)})


for each in PORTS:
    contestant(f"port-{each}", "feedline", name=each)(port_feedline)
    contestant(f"port-{each}", "tf.data", name=each)(port_tensorflow)
