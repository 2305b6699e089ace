import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from nsml import InputError
from nsml.detection.metrics import classifier_scores, flattened, mean, roc_auc, roc_curve

NAMES = ("accuracy", "f1", "threshold_auc", "roc_auc")


def two_gaussians(generator, count):
    labels = generator.random(count) < 0.3
    return labels, generator.normal(np.where(labels, 1.0, -1.0))


def test_scores_of_a_case_worked_by_hand():
    labels = np.array([0, 0, 0, 1, 1], bool)
    scores = classifier_scores(labels, np.array([-2.0, -1.0, 0.0, 0.0, 3.0]))
    assert scores.confusion == [[2, 1], [0, 2]]
    assert scores.accuracy.value == pytest.approx(0.8)
    assert scores.f1.value == pytest.approx(0.8)
    assert scores.roc_auc.value == pytest.approx(5.5 / 6)
    assert flattened(scores)["accuracy_error"] == pytest.approx(np.sqrt(0.8 * 0.2 / 5))


def test_the_areas_are_those_of_their_curves():
    labels, logits = two_gaussians(np.random.default_rng(0), 4000)
    scores = classifier_scores(labels, logits)
    thresholds = np.linspace(0, 1, 1001)
    accuracy = ((expit(logits) >= thresholds[:, None]) == labels).mean(axis=1)
    assert scores.threshold_auc.value == pytest.approx(np.trapezoid(accuracy, thresholds), abs=1e-4)
    false, true = roc_curve(labels, logits)
    assert scores.roc_auc.value == pytest.approx(np.trapezoid(true, false))
    assert scores.roc_auc.value == pytest.approx(norm.cdf(np.sqrt(2)), abs=0.015)


def test_errors_match_the_scatter_of_repeated_tests():
    generator = np.random.default_rng(1)
    tests = [classifier_scores(*two_gaussians(generator, 500)) for _ in range(300)]
    for name in NAMES:
        values, errors = np.transpose([list(vars(getattr(t, name)).values()) for t in tests])
        assert errors.mean() == pytest.approx(values.std(), rel=0.15), name


def test_copies_of_one_draw_do_not_shrink_the_error():
    values = np.random.default_rng(2).random(100) < 0.4
    copies = mean(np.repeat(values, 9), np.repeat(np.arange(100), 9))
    assert copies.error == pytest.approx(mean(values).error)


@pytest.mark.parametrize(
    ("labels", "scores", "cause"),
    [
        ([1, 1], [0, 1], "both classes"),
        ([0, 1], [0], "each score"),
        ([0, 1], [0, np.nan], "finite"),
    ],
)
def test_what_cannot_be_scored_is_refused(labels, scores, cause):
    with pytest.raises(InputError, match=cause):
        roc_auc(np.array(labels), np.array(scores, float))
