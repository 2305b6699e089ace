import json
import subprocess
import sys

import numpy as np

SCRIPT = """
import json, jax, jax.numpy as jnp, numpy as np, optax
jax.config.update("jax_num_cpu_devices", 2)
from nsml.learning import fit

x = np.random.default_rng(0).normal(size=(64, 2))
data, devices = (x, x @ [1.0, -2.0]), jax.local_devices()
results = []
for only in (None, devices[0]):
    jax.config.update("jax_default_device", only)
    shards = []

    def loss(weights, example):
        return (example[0] @ weights - example[1]) ** 2

    def update(gradient, state, weights):
        jax.debug.inspect_array_sharding(gradient, callback=lambda s: shards.append(s.num_devices))
        return -0.1 * gradient, state

    optimiser = optax.GradientTransformation(lambda weights: (), update)
    model = fit(
        jnp.zeros(2, "float32"), loss, data, data,
        optimiser=optimiser, epochs=2, batch_size=16, key=jax.random.key(0),
    ).model
    results.append([model.tolist(), max(shards), len(model.devices())])
print(json.dumps(results))
"""


def test_two_devices_train_the_same_model_as_one():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    (two, used, holding), (one, alone, _) = json.loads(run.stdout)
    assert (used, holding, alone) == (2, 1, 1)
    np.testing.assert_allclose(two, one, rtol=1e-5)
    np.testing.assert_allclose(one, [1, -2], atol=0.5)
