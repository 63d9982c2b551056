"""The command, on a model that another library fitted."""

import numpy as np
import pytest

import gputrees

pytest.importorskip("typer")
pytest.importorskip("clevercsv")
pytest.importorskip("treelite")
pd = pytest.importorskip("pandas")

from gputrees.cli.commands import run  # noqa: E402


@pytest.mark.parametrize(
    ("library", "categories"),
    [("lightgbm", [1, 2, 3, 4]), ("lightgbm", [0.5, 1.0, 1.5, 2.0]), ("xgboost", [1, 2, 3, 40])],
)
def test_numbers_in_a_file_are_categories_and_not_codes(library, categories, tmp_path, capsys):
    module, codes = pytest.importorskip(library), np.random.default_rng(0).integers(-1, 4, size=200)
    X = pd.DataFrame({"shop": pd.Categorical.from_codes(codes, categories), "size": codes % 2})
    y = np.array([3.0, 9, 1, 5, 7])[codes]
    if library == "lightgbm":
        source = module.LGBMRegressor(n_estimators=3, min_data_per_group=1, verbose=-1, n_jobs=1)
    else:
        source = module.XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1)
    model, data, out = (str(tmp_path / name) for name in ("model", "data.csv", "out.csv"))
    gputrees.import_model(source.fit(X, y)).save(model)
    X.assign(y=y).to_csv(data, index=False)

    assert run(["predict", model, data, "-o", out]) == 0, capsys.readouterr().err
    np.testing.assert_allclose(pd.read_csv(out).iloc[:, -1], source.predict(X), rtol=1e-5)
    assert run(["evaluate", model, data, "--target", "y"]) == 0, capsys.readouterr().err
