"""The grower serves more than forests."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from gputrees.backend import open_backend
from gputrees.data.binning import bin_table
from gputrees.estimators.parameters import settings_of
from gputrees.kernels.layout import Task
from gputrees.kernels.rules.draws import shuffled_features
from gputrees.training.bagging import plan_sampling
from gputrees.training.grower import grow_forest
from tests.models import noisy_table, regressor


def test_a_booster_of_31_leaves_needs_no_other_grower(device):
    X, y = noisy_table(3000, 4, 0, levels=100)
    n_rounds, shape = 8, regressor("DecisionTree", max_leaf_nodes=31, min_samples_leaf=20)
    with open_backend(device, None, 0, None) as backend:
        values, targets = backend.upload(X), backend.upload(y)
        table = bin_table(backend, values, 255)
        sampling, weight = plan_sampling(backend, 0, len(X), 0, None)
        settings = settings_of(shape, table, 0, weight, random_cuts=False)
        orders = shuffled_features(0, X.shape[1])
        orders = orders._replace(features=backend.upload(orders.features))
        scores = backend.xp.full(len(X), y.mean())
        for number in range(n_rounds):
            task = Task(table.codes, table.bins, targets - scores, orders, sampling, settings)
            tree = grow_forest(backend, task, range(number, number + 1))
            assert tree.n_leaves().tolist() == [31]
            scores += 0.1 * tree.predict(backend, values, hard_vote=False)[:, 0]
        scores = backend.download(scores)

    peer = HistGradientBoostingRegressor(max_iter=n_rounds).fit(X, y)
    np.testing.assert_allclose(scores, peer.predict(X), atol=1e-6)
