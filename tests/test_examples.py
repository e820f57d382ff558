import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.interop


def results(name, folder, **variables):
    """The `name: value` lines that an example prints."""
    script = Path(__file__).parents[1] / "examples" / name
    run = subprocess.run(
        [sys.executable, script], cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return dict(line.split(": ", 1) for line in run.stdout.splitlines() if ": " in line)


def test_keras_learns_digits_from_pngs_in_gzip_tfrecords(tmp_path):
    assert float(results("keras_images.py", tmp_path, KERAS_BACKEND="jax")["accuracy"]) > 0.93


def test_two_torch_ranks_resume_to_the_same_weights(tmp_path):
    found = results("torch_resume.py", tmp_path)
    assert (found["killed at step"], found["resuming from step"], found["same weights"]) == ("110", "100", "True")
    assert float(found["accuracy"]) > 0.93


def test_jax_learns_packed_text(tmp_path):
    assert float(results("jax_packed_text.py", tmp_path)["accuracy"]) > 0.4


def test_pretraining_killed_on_two_ranks_resumes_on_one(tmp_path):
    found = results("pretrain_lm.py", tmp_path)
    assert found["resuming from"] == "checkpoint-20"
    assert float(found["largest difference of weights"]) < 1e-3
    assert float(found["loss of the killed run"]) < 3.6  # Even odds for all bytes give 5.5.


def test_distilgpt2_learns_packed_chats(tmp_path):
    from huggingface_hub import hf_hub_download

    try:
        for name in "config.json", "tokenizer.json", "model.safetensors":
            hf_hub_download("distilbert/distilgpt2", name)
    except OSError as error:
        pytest.skip(f"distilgpt2 is not in the cache, and cannot be downloaded: {error}")
    found = results("finetune_chat.py", tmp_path)
    assert float(found["packed loss"]) == pytest.approx(float(found["unpacked loss"]), abs=1e-3)
    assert float(found["loss after training"]) < float(found["packed loss"]) / 2
