"""transformers' `Trainer`, for feedline datasets. Importing this loads torch, accelerate and transformers."""

from feedline.huggingface.trainer import Trainer

__all__ = ["Trainer"]
