"""The run behind the stored state of a Trainer."""

import torch
import transformers

from feedline.huggingface import Trainer
from tests.released.pinned_2.checkpointed import trained

CHECKPOINT, FILE = "checkpoint-17", "feedline_state_0.json"


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, number):
        self.seen.append(number.tolist())
        return {"loss": self.weight.sum()}


def train(folder, resume=None):
    """Returns the batches. There are three epochs of 13, and a checkpoint within the second."""
    settings = {"use_cpu": True, "disable_tqdm": True, "optim": "sgd", "num_train_epochs": 3, "save_steps": 17}
    arguments, model = transformers.TrainingArguments(str(folder), **settings), Recorder()
    Trainer(model, arguments, train_dataset=trained()).train(resume_from_checkpoint=resume and str(resume))
    return model.seen
