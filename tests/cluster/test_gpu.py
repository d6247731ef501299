import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import wlstme
from datamodules.lightning import one_ahead
from tests.cluster.conftest import metrics, weights
from wlstme.cluster import launch
from wlstme.runs import Run


def needs_gpus(count):
    def mark(test):
        reason = (
            f"needs {count} CUDA GPU(s); torch {torch.__version__} sees {torch.cuda.device_count()}"
        )
        return pytest.mark.gpu(
            pytest.mark.skipif(torch.cuda.device_count() < count, reason=reason)(test)
        )

    return mark


ON_GPU = {"trainer.accelerator": "cuda"}


def test_batches_are_made_in_order_and_in_another_thread():
    made = ((number, threading.get_ident()) for number in itertools.count())
    with ThreadPoolExecutor(1) as thread:
        numbers, threads = zip(*itertools.islice(one_ahead(made, thread), 5), strict=True)
    assert numbers == (0, 1, 2, 3, 4) and threading.get_ident() not in threads


def test_a_gpu_that_torch_cannot_use_is_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert launch.device({}).type == "cpu"


@needs_gpus(1)
def test_a_gpu_run_is_mixed_and_scores_the_same_on_a_cpu(config, tmp_path):
    run = wlstme.train(config, tmp_path, ON_GPU | {"trainer.precision": None})
    mixed = torch.cuda.is_bf16_supported(including_emulation=False)
    assert Run(run).experiment().trainer["precision"] == ("bf16-mixed" if mixed else "32-true")
    on_gpu = metrics(run)
    on_cpu = wlstme.evaluate(run, overrides={"trainer.accelerator": "cpu"}).metrics["PM2.5"]
    assert on_cpu["mae"] == pytest.approx(on_gpu["mae"], rel=1e-3)


@needs_gpus(1)
def test_a_step_takes_a_pinned_batch_and_never_waits_for_the_gpu(config, tmp_path, monkeypatch):
    from wlstme.training.module import StreamModule

    pinned = []

    def before_copy(module, batch, _):
        pinned.extend(part.is_pinned() for part in batch.values() if part.numel())
        torch.cuda.set_sync_debug_mode("error" if 2 <= module.global_step < 8 else "default")
        return batch

    monkeypatch.setattr(StreamModule, "on_before_batch_transfer", before_copy)
    try:
        wlstme.train(config, tmp_path, ON_GPU | {"trainer.precision": None}, test=False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert pinned and all(pinned)


@needs_gpus(1)
def test_a_run_moves_from_a_cpu_to_a_gpu(config, unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    wlstme.train(config, tmp_path, {"trainer.max_steps": 10}, test=False)
    wlstme.train(config, tmp_path, ON_GPU, test=False)
    np.testing.assert_allclose(weights(tmp_path), weights(unbroken), atol=1e-3)


@needs_gpus(2)
def test_two_gpus_train_like_one(config, tmp_path):
    runs = [
        wlstme.train(config, tmp_path / str(n), ON_GPU | {"trainer.devices": n}) for n in (1, 2)
    ]
    np.testing.assert_allclose(*map(weights, runs), atol=1e-3)
    assert metrics(runs[0])["count"] == metrics(runs[1])["count"]
