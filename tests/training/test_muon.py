"""Orthogonalised steps."""

import numpy as np
import pytest
import torch

import wlstme
from wlstme.training.muon import MOMENTUM, STEP_SIZE, Muon


@pytest.mark.parametrize("mixed", [False, True])
def test_a_step_follows_the_gradient_with_even_singular_values(mixed):
    random = torch.Generator().manual_seed(0)
    weights, gradient = torch.zeros(1_000), torch.randn(1_000, generator=random)
    tall, wide = torch.arange(320).view(20, 16), torch.arange(400, 720).view(16, 20)
    gradient[tall] *= torch.logspace(0, -1, 16)
    given, muon = gradient.clone(), Muon([tall, wide], mixed)
    muon.step(weights, gradient, torch.tensor(0.5))
    for places in (tall, wide):
        left, _, right = torch.linalg.svd(given[places], full_matrices=False)
        along = left.T @ weights[places] @ right.T / (-0.5 * STEP_SIZE * 20**0.5)
        torch.testing.assert_close(along, torch.eye(16), atol=0.35, rtol=0)
        assert not gradient[places].any()
    assert not weights[720:].any() and gradient[720:].equal(given[720:])
    torch.testing.assert_close(muon.momenta[0][1], (1 - MOMENTUM) * given[wide])


def test_it_resumes_exactly(network, configure, tmp_path):
    def weights(name, overrides):
        run = wlstme.train(config, tmp_path / name, overrides, test=False)
        with np.load(run / "model/weights.npz") as arrays:
            return np.concatenate([array.ravel() for array in arrays.values()])

    config = configure(network, {"model.muon": True, "model.hidden": 16, "model.checks": 1})
    whole = weights("whole", {})
    assert not np.array_equal(whole, weights("broken", {"trainer.max_steps": 3}))
    np.testing.assert_array_equal(weights("broken", {}), whole)
    assert not np.array_equal(whole, weights("adam", {"model.muon": False}))
