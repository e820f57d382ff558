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
        """Returns a loader of PyTorch tensors. Use it in place of a `DataLoader`, after `batch`.

        On the CPU, the tensors share the batches' memory. Tuples and dicts keep their types. If a `collate_fn` made the
        batch, the plain Python values in it are left as they are.

        Args:
            device: The device to put the tensors on, such as `"cuda"`. Batches are copied to a CUDA device ahead of the
                training step, through pinned memory and on a separate stream. By default they stay on the CPU.
            pin_memory: Whether to put the batches in pinned memory, for a loop that copies them to the GPU itself. It
                has no effect without a GPU, and is not needed with a CUDA `device`.

        Returns:
            A `Loader`, which has `len`, `set_epoch`, `state_dict`, `load_state_dict` and `report`.

        Examples:
            >>> list(fl.Dataset.range(4).batch(2).to_torch())
            [tensor([0, 1]), tensor([2, 3])]
        """
        from feedline.frameworks.torch import TorchLoader

        return TorchLoader(cast("Dataset", self), Origin("to_torch"), device, pin_memory)

    def to_jax(self, sharding: Any = None) -> JaxLoader:
        """Returns a loader of JAX arrays, which are put on their devices ahead of the training step.

        Args:
            sharding: Where to put each batch: a `jax.sharding.Sharding`, a device, or a tuple or dict of those with the
                same structure as the batch. By default, JAX's default device. A sharding that spans several processes
                also decides the rank for `distribute`, so that hosts which hold copies of the same slice get the same
                batch.

        Returns:
            A `Loader`, which has `len`, `set_epoch`, `state_dict`, `load_state_dict` and `report`.

        Examples:
            >>> list(fl.Dataset.range(4).batch(2).to_jax())
            [Array([0, 1], dtype=int32), Array([2, 3], dtype=int32)]
        """
        require("jax")
        from feedline.frameworks.jax import JaxLoader

        return JaxLoader(cast("Dataset", self), Origin("to_jax"), sharding)

    def to_keras(self) -> KerasLoader:
        """Returns a loader to pass to Keras 3's `fit`, `evaluate` or `predict`, on any backend.

        For `fit`, the dataset should give batches of `(inputs, targets)` or `(inputs, targets, sample_weights)`. With
        `initial_epoch` or `BackupAndRestore`, the data starts where an uninterrupted run would be at that epoch.

        Returns:
            A `Loader`, which has `len`, `set_epoch`, `state_dict`, `load_state_dict` and `report`.

        Examples:
            >>> import keras
            >>> keras.Sequential([keras.layers.ReLU()]).predict(fl.Dataset.range(-1, 3).batch(3).to_keras(), verbose=0)
            array([0., 0., 1., 2.], dtype=float32)
        """
        require("keras")
        from feedline.frameworks.keras import KerasLoader

        return KerasLoader(cast("Dataset", self), Origin("to_keras"))

    def to_tensorflow(self, output_signature: Any = None, *, state: Json = None) -> Any:
        """Returns a `tf.data.Dataset` of these elements. Each loop over it runs the next epoch.

        The result also has `state_dict()` and `report()`, as a `Loader` does.

        Args:
            output_signature: The shape and dtype of each array in an element, as `tf.TensorSpec` or `fl.ArraySpec`
                values in the elements' structure. By default it is worked out, and an axis whose size no stage declares
                is `None`.
            state: What `state_dict()` of an earlier result returned, to resume from there.

        Examples:
            >>> fl.Dataset.from_tensor_slices(np.zeros((9, 2))).batch(4).to_tensorflow().element_spec
            TensorSpec(shape=(None, 2), dtype=tf.float64, name=None)
        """
        from feedline.frameworks.tensorflow import to_tensorflow

        return to_tensorflow(cast("Dataset", self), Origin("to_tensorflow"), output_signature, state)
