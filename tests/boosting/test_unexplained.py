"""A booster examines its features by what offsets, exposures and queries leave unexplained."""

import numpy as np
import pandas as pd
import pytest

import gputrees
from gputrees import HistGradientBoostingRegressor
from gputrees.training.boosting.search import ParameterSearch

rng = np.random.default_rng(0)
SHOPS = rng.integers(40, size=4000)
X = pd.DataFrame({"shop": pd.Categorical(SHOPS, ordered=True)})
ROUGH, SMOOTH, NOISE = rng.normal(size=40)[SHOPS], SHOPS / 40, rng.logistic(size=4000)


def keeps_order(model, *arguments, **keywords):
    return bool(model.set_params(max_iter=1).fit(X, *arguments, **keywords)._schema.ordered)


@pytest.mark.parametrize(
    ("effect", "offset", "is_ordered"), [(SMOOTH, ROUGH, True), (ROUGH, 12 * SMOOTH - 9, False)]
)
def test_an_order_is_judged_without_the_offsets(effect, offset, is_ordered):
    amounts, exposures = effect + offset + NOISE, np.exp(offset)
    counts = np.random.default_rng(1).poisson(exposures * np.exp(effect) / 5)
    classifier = gputrees.HistGradientBoostingClassifier()
    assert keeps_order(HistGradientBoostingRegressor(), amounts, offset=offset) == is_ordered
    assert keeps_order(classifier, amounts > 0, offset=offset) == is_ordered
    model = HistGradientBoostingRegressor("poisson")
    assert keeps_order(model, counts, offset=offset) == is_ordered
    assert keeps_order(model, counts / exposures, exposures) == is_ordered


def test_uneven_weights_do_not_make_an_order_look_arbitrary():
    counts = np.random.default_rng(1).poisson(1, 4000)
    assert keeps_order(HistGradientBoostingRegressor("poisson"), counts, np.exp(0.8 * NOISE))


def test_a_ranker_judges_an_order_within_its_queries():
    qid = np.arange(4000) // 10
    relevance = 4 + ROUGH + 100 * np.random.default_rng(1).random(400)[qid]
    assert not keeps_order(gputrees.HistGradientBoostingRanker(gain="linear"), relevance, qid=qid)


def test_rows_of_no_weight_do_not_change_the_ranks_of_targets():
    frame, y, is_counted = X.astype(str), ROUGH + NOISE, NOISE < 0.5
    model = HistGradientBoostingRegressor("absolute_error", max_iter=2)
    expected = model.fit(frame, y, is_counted).predict(frame)
    assert model.is_target_encoded_.all()
    model.fit(frame, np.where(is_counted, y, -y), is_counted)
    np.testing.assert_array_equal(model.predict(frame), expected)


def test_offsets_do_not_hide_fine_detail_from_the_search(monkeypatch):
    monkeypatch.setattr(ParameterSearch, "_round_budget", lambda self, size: 4)
    x, offset = np.linspace(0, 1, 4000), 50 * NOISE
    model = gputrees.AutoBoostingRegressor(random_state=0)
    model.fit(x[:, None], np.sin(1200 * x) + offset, offset=offset)
    assert model.chosen_params_[0]["max_bins"] == "auto"
