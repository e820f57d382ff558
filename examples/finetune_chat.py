"""Fine-tunes distilgpt2 on chats in JSON Lines, packed into rows, with a loss on the assistant's words alone."""

import json
import tempfile
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

import feedline as fl
from feedline.huggingface import Trainer

MODEL = "distilbert/distilgpt2"
tokenizer = AutoTokenizer.from_pretrained(MODEL)
# distilgpt2 has no chat template. The generation block marks the tokens that count in the loss.
tokenizer.chat_template = (
    "{% for turn in messages %}{{ turn.role }}:"
    "{% if turn.role == 'assistant' %}{% generation %} {{ turn.content + eos_token }}{% endgeneration %}"
    "{% else %} {{ turn.content + '\n' }}{% endif %}{% endfor %}"
)


def write_chats(path, numbers):
    with path.open("w") as file:
        for n in numbers:
            question = f"{'Please tell me. ' * (n % 3)}What follows {n}?"
            turns = [{"role": "user", "content": question}, {"role": "assistant", "content": f"That is {n + 1}."}]
            file.write(json.dumps({"messages": turns}) + "\n")
    return fl.JsonDataset(str(path))


def tokenize(chats):
    found = tokenizer.apply_chat_template(chats["messages"], return_dict=True, return_assistant_tokens_mask=True)
    pairs = zip(found["input_ids"], found["assistant_masks"])
    labels = [[token if counts else -100 for token, counts in zip(*pair)] for pair in pairs]
    return {"input_ids": found["input_ids"], "labels": labels}


def packed(examples):
    return examples.pack(64, bins=32, format="causal_lm").batch(2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        train = write_chats(Path(folder, "train.jsonl"), range(16)).shuffle(seed=0).map(tokenize, batched=256)
        test = write_chats(Path(folder, "test.jsonl"), range(50, 55)).map(tokenize, batched=256)
        args = TrainingArguments(folder, num_train_epochs=1, learning_rate=2e-4, save_strategy="no")
        model = AutoModelForCausalLM.from_pretrained(MODEL)
        trainer = Trainer(model, args, train_dataset=packed(train), eval_dataset=packed(test))
        unpacked, before = trainer.evaluate(test.padded_batch(3)), trainer.evaluate()
        trainer.train()
        after = trainer.evaluate()
    for name, metrics in ("unpacked loss", unpacked), ("packed loss", before), ("loss after training", after):
        print(f"{name}: {metrics['eval_loss']:.4f}")
