"""The command, on files as people save them."""

import csv
import datetime
import io
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

import gputrees
from tests.support.assertions import assert_same_model

pytest.importorskip("typer")
pytest.importorskip("clevercsv")
pl = pytest.importorskip("polars")

from gputrees.cli.commands import run  # noqa: E402


def clean_rows():
    rng, rows = np.random.default_rng(0), [["price", "day", "town", "member", "bought"]]
    for number in range(90):
        price = round(rng.uniform(5, 3000), 2)
        day = datetime.date(2024, 1, 1) + datetime.timedelta(4 * number)
        town, member = rng.choice(["Oslo", "Köln", "St. John's, NL"]), rng.choice(["true", "false"])
        score = price / 3000 + number / 90 + (town == "Oslo") + (member == "true")
        rows.append(
            [
                "" if number % 13 == 5 else str(price),
                str(day),
                town,
                member,
                "yes" if score > 1.8 else "no",
            ]
        )
    return rows


def as_text(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def with_column(index, change):
    header, *rows = clean_rows()
    return [header, *([*row[:index], change(row[index]), *row[index + 1 :]] for row in rows)]


def prices(form, marks=",."):
    return with_column(
        0, lambda cell: cell and form.format(float(cell)).translate(str.maketrans(",.", marks))
    )


def days(form):
    return with_column(1, lambda cell: datetime.date.fromisoformat(cell).strftime(form))


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line, text=None, status=0, encoding="utf-8"):
        if text is not None:
            (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        found, (out, err) = run(line.split()), capsys.readouterr()
        assert found == status, err
        if status:
            assert (out, err.count("error: ")) == ("", 1)
            assert err.splitlines()[-1].startswith("error: ")
        return err if status else out

    return command


TRAIN = "train data.csv --target bought -o model --set n_estimators=8"
CLEAN = as_text(clean_rows())
BLANK = [""] * 5

SAVED = {
    "semicolons and decimal commas": as_text(prices("{:,.2f}", ".,"), delimiter=";"),
    "tabs": as_text(clean_rows(), delimiter="\t"),
    "currency": as_text(prices("${:,.2f}")),
    "spaced thousands": as_text(prices("{:,.2f} €", "\xa0,"), delimiter=";"),
    "byte-order mark": "\ufeff" + CLEAN,
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title and empty rows": as_text(
        [["Sales", *BLANK[1:]], BLANK, *clean_rows()[:9], BLANK, *clean_rows()[9:], BLANK]
    ),
    "empty columns": as_text([["", *row, ""] for row in clean_rows()]),
    "row numbers": as_text([[number or "", *row] for number, row in enumerate(clean_rows())]),
    "spaces": as_text(
        [[f" {cell} " for cell in row] for row in clean_rows()], quoting=csv.QUOTE_ALL
    ),
    "header in capitals": as_text([[name.upper() for name in clean_rows()[0]], *clean_rows()[1:]]),
    "truths in capitals": as_text(with_column(3, str.upper)),
    "a line of spaces": CLEAN.replace("\n", "\n   \n", 9),
    "old Mac line ends": CLEAN.replace("\r\n", "\r"),
    "a space after each separator": "\n".join(
        ", ".join(f'"{cell}"' for cell in row) for row in clean_rows()
    ),
    "a line that names the separator": "sep=;\n" + as_text(clean_rows(), delimiter=";"),
    "padded with NUL": CLEAN.replace("Oslo", "Oslo\0"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "two files joined": as_text(clean_rows()[:40])
    + "\ufeff"
    + as_text(clean_rows()[:1] + clean_rows()[40:]),
    "marked missing values": as_text(with_column(0, lambda cell: cell or "#N/A")),
    **{
        form: as_text(days(form))
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d-%b-%Y",
            "%B %d, %Y",
            "%Y-%m-%d 00:00:00",
        )
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_saved_gives_the_same_model_and_predictions(form, command):
    command(TRAIN, CLEAN)
    clean, predictions = gputrees.load("model"), command("predict model data.csv --probabilities")
    assert command("predict model data.csv --probabilities", SAVED[form]) == predictions
    command(TRAIN)
    assert_same_model(gputrees.load("model"), clean)
    assert clean.is_categorical_.tolist() == [False, False, True, False]
    assert clean.classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize(
    ("text", "cause", "cure"),
    [
        (
            as_text(with_column(0, lambda cell: cell or "tbd")),
            "'price' has 'tbd' in row 7",
            "--missing tbd",
        ),
        (as_text(prices("{:.0f} kg")).replace(" kg", " lb", 1), "the unit 'kg'", "--drop price"),
        (
            as_text(with_column(0, lambda cell: cell and f"1,{len(cell)}00")),
            "can be 1600 or 1.6",
            "--decimal ,",
        ),
        (as_text(days("%m/0%u/%Y")), "which can be 2024-", "--date-format %d/%m/%Y"),
        (as_text(days("%y-%m-1%u")), "which can be 20", "--date-format %y-%m-%d"),
        (CLEAN.replace("Oslo", "OSLO", 1), "and 'Oslo' elsewhere", "--letter-case fold"),
        (CLEAN + "1,2024-01-01,Oslo,true,yes,surplus\n", "Row 92 has 'surplus'", None),
        (CLEAN + "Total,,,,\n", "Row 92 looks like a sum", None),
        (CLEAN.replace("member", "town"), "more than one column named 'town'", None),
        (CLEAN.replace("bought", "sold"), "no column 'bought'", None),
        ("", "has no rows", None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_unclear_file_gets_its_cause_and_cure(text, cause, cure, command, tmp_path):
    message = command(TRAIN, text, status=1)
    assert cause in message
    assert not (tmp_path / "model").exists()
    if cure:
        assert cure.split()[0] in message
        command(f"{TRAIN} {cure}")


def test_another_encoding_must_be_named(command):
    assert "--encoding" in command(TRAIN, CLEAN, status=1, encoding="cp1252")
    command(f"{TRAIN} --encoding cp1252")
    assert "Köln" in gputrees.load("model")._schema.categories[2]


def test_the_model_decides_types_and_labels_return_as_written(command):
    rows = [["code", "grade"], *[["007", "01"], ["A1", "=1+1"], ["B2", "None"], ["C3", "-1"]] * 5]
    command(
        "train data.csv --target grade -o model --model tree --task classification", as_text(rows)
    )
    printed = command("predict model data.csv --keep id", "id,code\n@x,007\n2,a1\n3,B2\n4,C3\n")
    assert printed == "id,prediction\n'@x,01\n2,'=1+1\n3,None\n4,-1\n"
    command("predict model data.csv -o out.parquet", "code\n007\n")
    assert pl.read_parquet("out.parquet")["prediction"].to_list() == ["01"]


@pytest.mark.parametrize("model", ["forest", "extra-trees", "boosting", "tree"])
def test_regression_from_parquet_to_a_description(model, command, tmp_path):
    frame = pl.read_csv(CLEAN.encode(), try_parse_dates=True).drop_nulls()
    frame.write_parquet("data[1].parquet")
    command(f"train data[1].parquet --target price -o model --model {model}")
    scores = dict(
        line.split("\t") for line in command("evaluate model data[1].parquet").splitlines()
    )
    expected = gputrees.load("model").score(frame.drop("price"), frame["price"])
    assert float(scores["r2"]) == pytest.approx(expected, abs=1e-5)
    assert "Predicts price, a number, from 4 columns" in command(
        "describe model data[1].parquet --html page.html"
    )
    assert "<h4>" in (tmp_path / "page.html").read_text("utf-8")


def test_mistakes_are_one_line_and_lose_nothing(command, tmp_path):
    command(TRAIN, CLEAN)
    assert "roc_auc\t" in command("evaluate model data.csv")
    assert "would be overwritten" in command("predict model data.csv -o data.csv", status=1)
    assert "not a gputrees model" in command("predict data.csv data.csv", status=1)
    assert "No such file" in command("predict model other.csv", status=1)
    assert "depth" in command(f"{TRAIN} --set depth=3", status=1)
    assert "--target" in command("train data.csv -o model", status=2)
    assert (tmp_path / "data.csv").read_bytes() == CLEAN.encode()
    assert "'price' has 'cheap'" in command(
        "predict model data.csv", as_text(with_column(0, lambda cell: "cheap")), status=1
    )


def test_info_says_why_cuda_is_or_is_not_in_use(device):
    printed = subprocess.check_output([sys.executable, "-m", "gputrees", "info"], text=True)
    assert "cuda:0: " in printed or (device == "cpu" and "CUDA: not in use. " in printed)


@pytest.mark.parametrize("labels", [["0.0", "1.0"], ["+1", "-1"], ["01", "02"], ["None", "mild"]])
def test_labels_of_any_spelling_with_some_missing(labels, command):
    rows = [["x", "y"], *([n, labels[n % 2]] for n in range(8)), [8, ""], [9, "NA"], [10, "?"]]
    command("train data.csv --target y -o model --model tree", as_text(rows))
    assert command("predict model data.csv", "x\n0\n1\n").split() == ["prediction", *labels]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_short_row_can_be_taken_and_an_empty_one_is_noted(separator, command, capsys, tmp_path):
    command("train data.csv --target y -o model --model tree", "x,z,y\n1,1,a\n30,1,b\n")
    (tmp_path / "data.csv").write_text("x,z\n1,1\n,\n30\n".replace(",", separator))
    assert "Row 4 has 1 cell, but the header has 2" in command("predict model data.csv", status=1)
    assert run(["predict", "model", "data.csv", "--all-rows"]) == 0
    out, err = capsys.readouterr()
    assert (out.split(), "Skipped 1 row" in err) == (["prediction", "a", "b"], True)


def test_a_pandas_index_and_a_number_that_marks_missing_values_are_not_learned(command):
    frame = pytest.importorskip("pandas").DataFrame({"x": [1, 2, -999.0, 3], "y": list("aaba")})
    frame.iloc[[3, 0, 2, 1]].to_parquet("data.parquet")
    frame.to_csv("data.csv")
    for name in ("data.parquet", "data.csv"):
        command(f"train {name} --target y -o model --model tree --missing -999")
        tree = gputrees.load("model")
        assert tree.feature_names_in_.tolist() == ["x"]
        assert "x is missing: b" in gputrees.explain.to_text(tree)


DAYS = [(datetime.date(2024, 1, 1) + datetime.timedelta(n)).strftime("%d/%m/%Y") for n in range(60)]


@pytest.mark.parametrize(
    ("option", "cells", "unclear", "row", "clear"),
    [
        ("--missing -999", [*range(59), -999], "-999.0", 59, "NA"),
        ("--decimal ,", [f"{n}.000" for n in range(1, 61)], "30.000", 29, "30000.25"),
        ("--date-format %d/%m/%Y", DAYS, "01/02/2024", 31, "2024-02-01"),
        ("--first-year 1930", [f"25/03/{n}" for n in range(30, 90)], "25/03/45", 15, "1945-03-25"),
    ],
    ids=["missing", "decimal", "date format", "first year"],
)
def test_the_model_keeps_reading_options(option, cells, unclear, row, clear, command):
    rows = [["x", "y"], *([cell, number] for number, cell in enumerate(cells))]
    command(f"train data.csv --target y -o model --model tree {option}", as_text(rows))
    for cell in (unclear, clear):
        assert float(command("predict model data.csv", f"x\n{cell}\n").split()[1]) == row


def test_the_model_keeps_the_unit_of_amounts(command):
    command(TRAIN, as_text(prices("{:.2f} kg")))
    assert command("predict model data.csv") == command("predict model data.csv", CLEAN)
    in_pounds = as_text(prices("{:.2f} lb"))
    assert "fitted on the unit 'kg'" in command("predict model data.csv", in_pounds, status=1)


def test_a_model_from_python_reads_durations_and_times_of_day(command, tmp_path):
    frame = pl.DataFrame(
        {
            "wait": [datetime.timedelta(hours=5 * n) for n in range(9)],
            "start": [datetime.time(n % 3 + 8, 30) for n in range(9)],
        }
    )
    gputrees.DecisionTreeRegressor(random_state=0).fit(frame, range(9)).save("model")
    frame.write_parquet("data.parquet")
    text = as_text([frame.columns, *frame.rows()])
    expected = ["prediction", *(f"{n}.0" for n in range(9))]
    assert command("predict model data.csv", text).split() == expected
    assert command("predict model data.parquet").split() == expected
    assert "PT5H,1.0" in command("predict model data.parquet --keep wait")


def test_scores_count_an_unknown_class_as_wrong_and_skip_a_missing_one(command):
    command("train data.csv --target y -o model --model tree", "x,y\n0,a\n1,b\n")
    printed = command("evaluate model data.csv", "x,y\n0,a\n0,A\n1,b\n1,c\n1,NA\n")
    scores = {name: float(score) for name, score in map(str.split, printed.splitlines())}
    expected = {"rows": 4, "accuracy": 3 / 4, "balanced_accuracy": 2 / 3, "log_loss": 36.04 / 4}
    assert scores == pytest.approx(expected, rel=1e-3)


def test_a_column_that_was_empty_may_hold_anything_later(command):
    command("train data.csv --target y -o model --model tree", "x,remark,y\n0,,a\n1,,b\n")
    assert command("predict model data.csv", "x,remark\n0,late\n1,7\n").split()[1:] == ["a", "b"]


def test_an_unseen_category_is_noted_once(command, capsys, tmp_path):
    command("train data.csv --target y -o model --model tree", "x,y\nu,a\nv,b\n")
    (tmp_path / "data.csv").write_text("x\nNA\nw\n")
    assert run(["predict", "model", "data.csv"]) == 0
    [message] = capsys.readouterr().err.splitlines()
    assert message.startswith("Column 'x' has 'w' in row 3, a category that the model has not seen")
