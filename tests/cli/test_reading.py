"""What the command makes of a file's rows and cells."""

import csv
from datetime import UTC, date, datetime, time, timedelta

import pytest

pytest.importorskip("clevercsv")
pytest.importorskip("polars")

from gputrees.cli.reading.datasets import ColumnRoles, read_for_training
from gputrees.cli.reading.raw_table import ReadOptions


@pytest.fixture
def read(tmp_path):
    def read(text=None, categorical=(), **options):
        if text is not None:
            (tmp_path / "data").write_text(text, "utf-8")
        roles = ColumnRoles("y", categorical=categorical)
        return read_for_training(tmp_path / "data", ReadOptions(**options), roles)

    return read


@pytest.fixture
def read_column(read, tmp_path):
    def read_column(cells, **options):
        with (tmp_path / "data").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["x", "y"], *([cell, 0] for cell in cells)])
        return read(**options).X["x"].to_list()

    return read_column


MARCH, MORNING = datetime(2021, 3, 1), datetime(2021, 3, 25, 8, 30)
SPELLINGS = {
    MARCH: ["2021-03", "03/2021", "Mar 2021", "March-2021", "2021M03", "2021-W09", "1st Mar. 2021"],
    datetime(1749, 4, 1): ["1749-04", "1749Q2", "Q2 1749"],
    datetime(1999, 9, 1): ["Sep-99", "Sept 1999", "Wednesday, September 1, 1999", "01SEP1999"],
    MORNING: ["25/03/2021 08:30", "3/25/21 8:30 AM", "March 25, 2021 at 8:30:00 am"],
    MORNING.replace(tzinfo=UTC): [
        "2021-03-25 08:30:00 UTC",
        "2021-03-25T08:30Z",
        "2021-03-25 10:30:00.000 +0200",
        "2021-03-25 10:30 GMT+2",
        "Thu, 25 Mar 2021 08:30:00 GMT",
    ],
    timedelta(hours=20, minutes=30): [
        "20:30",
        "20:30:00",
        "8:30 PM",
        "20h 30m",
        "20h30",
        "PT20H30M",
    ],
    timedelta(hours=21): ["9pm", "9 PM"],
    timedelta(minutes=15): ["12:15 a.m.", "0 days 00:15:00", "15:00.0"],
    timedelta(hours=26): ["26:00:00", "1 day, 2:00:00", "P1DT2H", "1 day 2 hours"],
    timedelta(minutes=-1): ["-0:01:00", "-1 days +23:59:00", "-PT1M"],
    1250.5: ["1250.5 kg", "1,250.5 km/h", "1250,5m²", "R$ 1.250,50", "1 250,50 kr", "1250.5 sq ft"],
    15: ["$15/hr", "15 square meters", "15 km per hour"],
    -0.125: ["-12.5%", "(12,5 %)", "$-0.125"],
    10**20 + 1: [str(10**20 + 1)],
}


@pytest.mark.parametrize(
    ("cell", "value"), [(cell, value) for value, cells in SPELLINGS.items() for cell in cells]
)
def test_a_cell_is_read_as_it_was_meant(cell, value, read_column):
    assert read_column([cell, "NA", cell]) == [value, None, value]


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd", "3rd"],
        ["3m", "6m", "2y"],
        ["none", "NA", "ZA", "US"],
        ["NA", "APAC", None],
        ["None", None],
        [f"{4700 + n}-03" for n in range(20)],
        [f"1.{n % 9}.{n // 9}" for n in range(20)],
        [f"shop {2000 + n}" for n in range(20)],
        [f"{n} Main Street" for n in range(20)],
        ['5" pipe', "a, b\nc", "line\nbreak", "other\nbreak"],
    ],
    ids=lambda cells: cells[0],
)
def test_labels_stay_labels(cells, read_column):
    assert read_column(cells) == cells


def test_markers_are_labels_only_in_a_declared_column(read_column):
    cells = ["NA", "n/a", "-", "red"]
    assert read_column(cells) == [None, None, None, "red"]
    assert read_column(cells, categorical=["x"]) == cells
    assert read_column(cells, categorical=["x"], missing=["n/a"]) == ["NA", None, "-", "red"]


def test_a_declared_target_keeps_every_class(read):
    assert read("x,y\n1,NA\n2,EMEA\n3,\n", categorical=["y"]).y.tolist() == ["NA", "EMEA"]


@pytest.mark.parametrize(
    ("cells", "cause", "options", "first"),
    [
        (["25/03/68"], "can be in 1968 or 2068", {"first_year": 1930}, datetime(1968, 3, 25)),
        (["Mar-21"], "--date-format %B-%y or", {"date_format": ["%B-%y"]}, MARCH),
        (["1/3/2021 0:00"], "can be 2021-03-01 or", {"date_format": ["%d/%m/%Y"]}, MARCH),
        (["0:59", "1:02:10"], "three parts", {"date_format": ["%M:%S"]}, timedelta(seconds=59)),
        (
            [f"2021-03-25 08:{30 + n} CET" for n in range(20)],
            "not a date in a known format",
            {"date_format": ["%Y-%m-%d %H:%M CET"]},
            MORNING,
        ),
        (
            [f"{n}. März 2021" for n in range(1, 21)],
            "not a date",
            {"categorical": ["x"]},
            "1. März 2021",
        ),
        (["900", *(f"1.{n}k" for n in range(20))], "the unit 'k'", {"missing": ["900"]}, None),
        (["6", "5%"], "among percentages", {"missing": ["6"]}, None),
        (
            [f"{n // 9 + 5}'{n % 9}" for n in range(20)],
            "not a number",
            {"categorical": ["x"]},
            "5'0",
        ),
        (
            [f"{n % 9 + 1:02}/{21 + n // 9}" for n in range(2, 22)],
            "not a date",
            {"date_format": ["%m/%y"]},
            MARCH,
        ),
        (["€5", "$5", "$6"], "most rows have the unit '\\$'", {"categorical": ["x"]}, "€5"),
    ],
    ids=range(11),
)
def test_an_unclear_column_names_its_row_and_has_a_cure(cells, cause, options, first, read_column):
    with pytest.raises(ValueError, match=f"Column 'x' has .* in row 2, .*{cause}"):
        read_column(cells)
    assert read_column(cells, **options)[0] == first


ROWS = "".join(f"{'tea' if n % 2 else 'milk'},{n % 7}.5\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message", "n_rows"),
    [
        ("x,y\na,1.5\nb,2\nTotal,3.5\nc,1\nd,3\nTotal,4\ne,1\n", "Row 4 looks like a sum", 7),
        ("x,y\na,1.5\nSubtotal a,9\nb,2\n", "Row 3 looks like a sum", 3),
        ("x,y\nNorth total,3.5\na,1.5\nb,2\n", "Row 2 looks like a sum", 3),
        (f"x,y\n{ROWS}Yhteensä,100\n", "Row 32 looks like a sum", 31),
        ("id,x,y\n,Response,Response\n" + "7,a,u\n8,b,v\n" * 9, "Row 2 .* second header", 19),
        ("a,b,y,c\n1,2,0,4\n1,1,7\n5,6,1,8\n", "Row 3 has 3 cells, but the header has 4", 3),
        ('x,y\na,0\n"big pipe,1\nb,0\nc,1\n5",0\nd,1\n', "Row 3 has a quote", 3),
        (f'x,y\n{ROWS}"big,1\n{ROWS}', "Row 32 has a quote", None),
        ('y,x\n0,a\n1,"big\n0,b\n', "Row 3 has a quote", None),
        ("x,y\na,u\ny,x\nv,b\n", "Row 3 is a second header", None),
        (f"x,y\n{'a' * 2_000_001},1\n", "Row 2 .* over 2,000,000 characters", None),
    ],
    ids=range(11),
)
def test_a_row_that_is_not_data_is_named(text, message, n_rows, read):
    with pytest.raises(ValueError, match=message):
        read(text)
    if n_rows:
        assert len(read(all_rows=True).y) == n_rows


def test_a_first_row_may_have_a_class_of_its_own(read):
    assert len(read("x,y\nA00,rare\n" + "".join(f"B{n:02},u\n" for n in range(20))).y) == 21


def test_headers_and_rules_between_rows_are_skipped(read):
    table = read('"x","y"\n---,---\n"a","u"\n\ufeff"x","y"\n"b","v"\nX,Y\n')
    assert table.y.tolist() == ["u", "v"]


def test_a_brand_may_be_called_total(read):
    assert len(read("x,y\nEsso,1.5\nShell,2\nTotal,1.7\nEsso,1.4\nTotal,1.6\n").y) == 5


@pytest.mark.parametrize("first", ["0,5", "Main St, Bonn"])
def test_semicolons_are_found_among_decimal_commas(first, read):
    table = read("x;size, m;y\n" + "".join(f"{first};{n},25;{n},75\n" for n in range(40)))
    assert table.X.row(3) == (0.5 if first == "0,5" else first, 3.25)
    assert table.y[3] == 3.75


def test_a_separator_can_be_named(read):
    with pytest.raises(ValueError, match="give --separator"):
        read("x~y\n1~2\n3~4\n")
    assert read(separator="~").y.tolist() == [2, 4]


def test_a_workbook_is_read_like_a_text_file(read, tmp_path, monkeypatch):
    xlsxwriter = pytest.importorskip("xlsxwriter")
    rows = [
        ["Sales"],
        [],
        ["price", "day", "start", "wait", "town", "member", "y"],
        [1.234, date(2024, 2, 1), time(8, 30), timedelta(hours=26), "Köln", True, 1],
        ["n/a", datetime(2024, 1, 2, 9), time(9), timedelta(minutes=5), "=A1", False, 0],
    ]
    formats = [None, "dd/mm/yyyy hh:mm", "hh:mm", "[h]:mm:ss", None, None, None]

    def save(*sheets):
        with xlsxwriter.Workbook(tmp_path / "data", {"strings_to_formulas": False}) as workbook:
            workbook.add_worksheet("Notes").write(0, 0, "Read me")
            for sheet in map(workbook.add_worksheet, sheets):
                for number, row in enumerate(rows):
                    for position, cell in enumerate(row):
                        style = workbook.add_format({"num_format": formats[position] or "General"})
                        sheet.write(number, position + 1, cell, style)

    save("2024")
    assert read(decimal=",").X.rows() == [
        (1.234, datetime(2024, 2, 1), timedelta(hours=8.5), timedelta(hours=26), "Köln", 1),
        (None, datetime(2024, 1, 2, 9), timedelta(hours=9), timedelta(minutes=5), "=A1", 0),
    ]
    save("2024", "2025")
    with pytest.raises(ValueError, match=r"sheets '2024', '2025'\. Choose one with --sheet"):
        read()
    assert read(sheet="2025").y.tolist() == [1, 0]
    monkeypatch.setattr("gputrees.cli.reading.files.MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(ValueError, match="the limit is 1,000"):
        read()


@pytest.mark.parametrize("codes", [["01", "1"], ["10", "1E1"]])
def test_classes_that_are_equal_as_numbers_are_not_merged_unasked(read, codes):
    with pytest.raises(ValueError, match=f"'{codes[1]}' in row 3, and '{codes[0]}' elsewhere"):
        read("x,y\n5,{}\n6,{}\n".format(*codes))
    assert read(categorical=["y"]).y.tolist() == codes


def test_only_the_same_whole_number_is_one_class(read):
    assert read("x,y\n5,1\n6,1.0\n7,+1\n8,0\n").y.tolist() == [1, 1, 1, 0]
    long = [str(10**20), str(10**20 + 1)]
    assert read("x,y\n5,{}\n6,{}\n".format(*long)).y.tolist() == long


def test_row_numbers_that_pandas_saved_again_are_not_learned(read):
    assert read(",Unnamed: 0.1,Unnamed: 0,x,y\n0,0,7,5,a\n1,1,3,6,b\n").X.columns == ["x"]
    assert read("Unnamed: 0,x,y\nOslo,5,a\nRome,6,b\n").X.columns == ["Unnamed: 0", "x"]


@pytest.mark.parametrize("text", ['[\n  {\n    "x": 1, "y": 2}]', '{"x": 1, "y": 2}\n', "ARROW1\0"])
def test_a_format_that_is_not_read_is_named(read, text):
    with pytest.raises(ValueError, match=r"in the (JSON|Feather) format"):
        read(text)
