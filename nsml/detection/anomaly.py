"""How unusual a catalog's radii are for smooth matter, as a normalising flow sees it."""

from dataclasses import dataclass

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from nsml.arrays import take
from nsml.inference.evidence import effective_count, log_likelihoods
from nsml.inference.likelihood import Measurements
from nsml.learning import RealNVP, Standardisation, fit, negative_log_likelihood
from nsml.observations.catalog import Catalog
from nsml.observations.mock import mock_radii_at
from nsml.progress import Progress, silent
from nsml.structure.curves import StableCurves

_EPOCHS, _STEPS, _BATCH = 10, 100, 256
_RESAMPLED_EOS = 8192
_CALIBRATION_BATCHES = 40
_LEAST_EFFECTIVE_EOS = 20
_OPTIMISER = optax.chain(
    optax.clip_by_global_norm(10.0), optax.adam(optax.cosine_decay_schedule(5e-3, _EPOCHS * _STEPS))
)


@dataclass(frozen=True)
class Anomaly:
    """The flow's view of one catalog.

    Attributes:
        score: Minus the log density of the radii (km) under the flow.
        false_alarm_probability: The share of smooth-matter catalogs that score as high.
        mocks: How many such catalogs were drawn. The probability is never below 1 / (mocks + 1).
    """

    score: float
    false_alarm_probability: float
    mocks: int


@eqx.filter_jit
def _mock_catalogs(
    curves: StableCurves, stars: Measurements, key: PRNGKeyArray, count: int
) -> Float[Array, "count star"]:
    keys = jax.random.split(key, count)
    return jax.vmap(lambda key: mock_radii_at(curves, stars.mass, stars.errors, key=key))(keys)


_log_prob = eqx.filter_jit(RealNVP.log_prob)


def find_anomaly(
    catalog: Catalog, smooth: StableCurves, *, seed: int = 0, progress: Progress = silent
) -> Anomaly | None:
    """Train a flow on mocks with this catalog's masses and error bars, and score its radii.

    Keeping the measured masses keeps the mass distribution out of the score. The result is None
    for fewer than two radii, and if hardly any smooth EOS holds stars so heavy.
    """
    measured = np.flatnonzero(np.isfinite(catalog.radius))
    if len(measured) < 2:
        return None
    # The order of a catalog's rows must not change its score.
    values = np.array(jax.tree.leaves(catalog))[:, measured]
    stars = take(Measurements.of(catalog), measured[np.lexsort(values[::-1])])

    # The masses alone weight the EOS. Calibration uses other EOS than training.
    log_weights, _ = log_likelihoods(smooth, Measurements.of(catalog, radii=False))
    generator, halves = np.random.default_rng(seed), []
    for rows in np.array_split(np.arange(len(log_weights)), 2):
        if len(rows) == 0 or effective_count(log_weights[rows]) < _LEAST_EFFECTIVE_EOS:
            return None
        weights = np.exp(log_weights[rows] - log_weights[rows].max())
        chosen = generator.choice(rows, _RESAMPLED_EOS, p=weights / weights.sum())
        halves.append(take(smooth, chosen))
    training, held_out = halves

    def mocks(curves: StableCurves, key: PRNGKeyArray, batches: int) -> np.ndarray:
        keys = jax.random.split(key, batches)
        return np.concatenate([_mock_catalogs(curves, stars, key, _BATCH) for key in keys])

    flow_key, validation_key, fit_key, calibration_key = jax.random.split(jax.random.key(seed), 4)
    validation = mocks(training, validation_key, 8)
    scaling = Standardisation.from_data(validation)
    stage = "Training the flow"
    progress(stage, 0, _EPOCHS)
    flow = fit(
        RealNVP(len(measured), hidden=(32, 32), scaling=scaling, key=flow_key),
        negative_log_likelihood,
        eqx.Partial(_mock_catalogs, training, stars),
        validation,
        optimiser=_OPTIMISER,
        epochs=_EPOCHS,
        batch_size=_BATCH,
        steps_per_epoch=_STEPS,
        progress=lambda epoch: progress(stage, epoch.number, _EPOCHS),
        key=fit_key,
    ).model

    catalogs = np.vstack([stars.radius, mocks(held_out, calibration_key, _CALIBRATION_BATCHES)])
    scores = -np.asarray(_log_prob(flow, catalogs))
    return Anomaly(float(scores[0]), float(np.mean(scores >= scores[0])), len(scores) - 1)
