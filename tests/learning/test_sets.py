import jax
import numpy as np
import pytest

from nsml import InputError
from nsml.learning import RealNVP, SetEnsemble, SetNetwork

KEY = jax.random.key(0)


def test_order_padding_and_packing_change_nothing():
    items = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
    padded = np.vstack([items[:4], np.full((3, 3), np.nan)])

    @jax.jit
    def answers():
        network = SetNetwork(3, (8,), pooled=4, head=(8,), key=KEY)
        return (
            network(items[:4]),
            network(items[4:]),
            network(items[3::-1]),
            network(padded, np.arange(7) < 4),
            network.packed(items, np.array([0, 0, 0, 0, 1, 1, 1]), 2),
        )

    first, second, reversed_first, masked, packed = jax.device_get(answers())
    assert first.dtype == np.float32
    assert abs(first - second) > 1e-4
    np.testing.assert_allclose([reversed_first, masked, *packed], [first] * 3 + [second], atol=1e-6)


def test_calibration_undoes_overconfidence():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, 50_000)
    labels = generator.logistic(size=len(logits)) < logits
    ensemble = SetEnsemble(3, members=1, hidden=(), head=(), pooled=2, key=KEY)
    assert float(ensemble.calibrated(4 * logits, labels).sharpness[0]) == pytest.approx(0.25, 0.03)


def test_a_conditional_flow_needs_its_context():
    flow = jax.eval_shape(lambda: RealNVP(2, context=3, couplings=1, hidden=(), key=KEY))
    with pytest.raises(InputError, match="context of 3"):
        flow.log_prob(np.zeros(2))
