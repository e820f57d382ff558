"""The methods that hand a dataset to a framework. Each imports its framework on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from feedline.dataset.base import Recipe
from feedline.elements.structure import Json
from feedline.engine.origin import Origin
from feedline.frameworks.releases import require

if TYPE_CHECKING:
    from feedline.dataset import Dataset
    from feedline.frameworks.jax import JaxLoader
    from feedline.frameworks.keras import KerasLoader
    from feedline.frameworks.torch import TorchLoader


class Adapters(Recipe):
    def to_torch(self, *, device: Any = None, pin_memory: bool = False) -> TorchLoader:
        """A loader of tensors that share the batches' memory, with `len`, `set_epoch`, `state_dict`, `load_state_dict`.

        For a CUDA `device`, batches are copied ahead through pinned memory on a side stream. `pin_memory` alone
        pins them on the host. Containers keep their types, and the Python values of a `collate_fn` stay as they are.

        >>> list(fl.Dataset.range(4).batch(2).to_torch())
        [tensor([0, 1]), tensor([2, 3])]
        """
        from feedline.frameworks.torch import TorchLoader

        return TorchLoader(cast("Dataset", self), Origin("to_torch"), device, pin_memory)

    def to_jax(self, sharding: Any = None) -> JaxLoader:
        """A loader, like `to_torch`'s, of JAX arrays that are put on their devices ahead of the step.

        `sharding` is a `jax.sharding.Sharding`, a device, or a tuple or dict of those that follows the batch. If it
        spans processes, it decides the rank of `distribute`: hosts that hold replicas of one slice get the same batch.

        >>> list(fl.Dataset.range(4).batch(2).to_jax())
        [Array([0, 1], dtype=int32), Array([2, 3], dtype=int32)]
        """
        require("jax")
        from feedline.frameworks.jax import JaxLoader

        return JaxLoader(cast("Dataset", self), Origin("to_jax"), sharding)

    def to_keras(self) -> KerasLoader:
        """The input for Keras 3's `fit`, `evaluate` and `predict`, on any backend. Each epoch is the next pass.

        With `initial_epoch` or `BackupAndRestore`, it starts where an unbroken run would be at that epoch.

        >>> import keras
        >>> keras.Sequential([keras.layers.ReLU()]).predict(fl.Dataset.range(-1, 3).batch(3).to_keras(), verbose=0)
        array([0., 0., 1., 2.], dtype=float32)
        """
        require("keras")
        from feedline.frameworks.keras import KerasLoader

        return KerasLoader(cast("Dataset", self), Origin("to_keras"))

    def to_tensorflow(self, output_signature: Any = None, *, state: Json = None) -> Any:
        """A `tf.data.Dataset` whose iterators each run the next pass. `state` is from the result's `state_dict()`.

        An axis that no stage declares may vary, so it is `None`, unless `output_signature` fixes it.

        >>> fl.Dataset.from_tensor_slices(np.zeros((9, 2))).batch(4).to_tensorflow().element_spec
        TensorSpec(shape=(None, 2), dtype=tf.float64, name=None)
        """
        from feedline.frameworks.tensorflow import to_tensorflow

        return to_tensorflow(cast("Dataset", self), Origin("to_tensorflow"), output_signature, state)
