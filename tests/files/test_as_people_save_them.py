import datetime
import re
import zipfile

import pytest
import xlsxwriter

import betahat as bh
from betahat.errors import DataError


@pytest.fixture(params=[False, True], ids=["in memory", "streamed"])
def values(request):
    """A column of a file, which must be one that a model can use."""

    def values(path, name="v", **options):
        data = bh.read(path, stream=request.param, **options)
        parts = list(data.whole_rows([name]))
        for part in parts:
            part.column(name)
        return [value for part in parts for value in part.to_polars()[name]]

    return values


@pytest.fixture
def column(write):
    def column(cells, separator=","):
        rows = (f'{at % 3}{separator}"{cell}"\n' for at, cell in enumerate(cells))
        return write(f"k{separator}v\n" + "".join(rows))

    return column


@pytest.fixture
def workbook(tmp_path):
    def workbook(rows, merges=(), shown=None):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            sheet = book.add_worksheet()
            for cells in merges:
                sheet.merge_range(cells, None)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row, shown and book.add_format({"num_format": shown}))
        return tmp_path / "book.xlsx"

    return workbook


HOUR = datetime.timedelta(hours=1)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,200.00", "($100.00)", "-$5", "$(7)", " $-   ", "3"], [1200, -100, -5, -7, 0, 3]),
        (["$1,200", "$35"], [1200, 35]),
        (["99,50 €", "1.200,00\u00a0€", "-3,5 €", "- €"], [99.5, 1200, -3.5, 0]),
        (["(94.72)", "1,000.5"], [-94.72, 1000.5]),
        (["28.7%", "(5%)", "0", "100 %", ""], [0.287, -0.05, 0, 1, None]),
        (["$", "$$", "$$$"], ["$", "$$", "$$$"]),
        (["1,2", "0,05", "3"], [1.2, 0.05, 3]),
        (["male", "NA", "female"], ["male", None, "female"]),
        (["9:30", "1:05 PM", ""], [datetime.time(9, 30), datetime.time(13, 5), None]),
        (["36:00:00", "-0:30:00", ""], [36 * HOUR, -HOUR / 2, None]),
        (["1:10", "1:20", "1:100"], ["1:10", "1:20", "1:100"]),
        (["2024-01-31", "-"], [datetime.date(2024, 1, 31), None]),
    ],
)
def test_cells_are_what_a_spreadsheet_holds(values, column, cells, expected):
    assert values(column(cells)) == expected


@pytest.mark.parametrize(
    ("cells", "separator", "message", "options", "expected"),
    [
        (["1", "1,2", "3,1"], ",", "list of codes", {"factors": "v"}, ["1", "1,2", "3,1"]),
        (["1", "1,2", "2,3"], "\t", "list of codes", {"decimal": ","}, [1, 1.2, 2.3]),
        (["100", " - ", "3"], ",", "zero or missing", {"missing": "-"}, [100, None, 3]),
        (["2", "None", "3"], ";", "zero or missing", {"missing": "None"}, [2, None, 3]),
        (["EU", "NA", "APAC"], ",", "may be a level", {"keep_na": True}, ["EU", "NA", "APAC"]),
        (["Asia", "NA", ""], ",", "may be a level", {"missing": "NA"}, ["Asia", None, None]),
        (["$5", "£5"], ",", "one unit", {"factors": "v"}, ["$5", "£5"]),
        (["5", "10%"], ",", "one unit", {"factors": "v"}, ["5", "10%"]),
        (["45:30", "12:10"], ",", "minutes and seconds", {"factors": "v"}, ["45:30", "12:10"]),
    ],
)
def test_an_ambiguous_cell_names_what_settles_it(
    values, column, cells, separator, message, options, expected
):
    path = column(cells, separator)
    with pytest.raises(DataError, match=rf"line \d, column 'v'.*{message}.*{next(iter(options))}="):
        values(path)
    assert values(path, **options) == expected


@pytest.mark.parametrize("flagged", ["<5", "12.3*", "45 E", "１．５"])
def test_flagged_values_are_not_to_be_taken_as_missing(values, column, flagged):
    with pytest.raises(DataError, match="would bias") as raised:
        values(column(["1", "2", flagged, "7"]))
    assert "missing=" not in str(raised.value)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-01T00:30:00+01:00", "2024-03-02T23:30:00+01:00"],
        ["2024-03-01T00:30:00+05:30"],
        ["2024-03-30T00:30:00+01:00", "2024-03-31T23:30:00+02:00"],
        ["2024-03-01T23:30:00-08:00"],
    ],
)
def test_timestamps_keep_their_clocks(values, column, cells):
    assert [moment.isoformat() for moment in values(column(cells))] == cells


def test_files_of_winter_and_summer_make_one_table(write):
    write("k,v\n1,2024-01-01T00:00+01:00\n", "a.csv")
    path = write("k,v\n1,2024-07-01T00:00+02:00\n", "b.csv")
    assert bh.read(path.parent).to_polars()["v"].dt.hour().to_list() == [0, 0]


@pytest.mark.parametrize("label", ["{} Total", "Total {}", "{} Average", "Subtotal", "", "Sum of all"])
def test_subtotals_are_not_rows(values, write, label):
    north, south = label.format("N"), label.format("S")
    rows = f"N,1,10\nN,2,12\nN,3,15\n{north},6,37\nS,4,16\nS,5,19\nS,6,20\n{south},15,55\n"
    with pytest.raises(DataError, match=r"line 5 looks like a row of totals.*Remove such rows"):
        values(write("g,x,v\n" + rows))


def test_levels_and_gaps_are_not_subtotals(values, write):
    rows = "Total fat,1,10\nProtein,2,12\n,3,15\nTotal fat,4,16\nProtein,5,19\n,9,20\nProtein,1,2\n"
    assert len(values(write("g,x,v\n" + rows))) == 7


def test_no_observation_is_to_be_skipped_with_a_total(values, write):
    with pytest.raises(DataError, match="Remove such rows"):
        values(write("g,v\na,1\nb,2\nTotal,3\nc,7\n"))


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("cells", [('"so good', "fine", 'said he"'), ("a", '"', '"')])
def test_stray_quotes_do_not_merge_rows(values, write, separator, cells):
    rows = [("k", "note", "v"), *((str(at), cell, "5") for at, cell in enumerate([*cells, "b", "c"]))]
    with pytest.raises(DataError, match=r"quotation mark on line \d makes one cell of all up to line 4"):
        values(write("".join(separator.join(row) + "\n" for row in rows)))


def test_inches_and_addresses_are_not_stray_quotes(values, write):
    assert values(write('k\tv\tx\n1\t5" pipe\t2\n2\tb\t1\n4\t6" pipe\t9\n')) == ['5" pipe', "b", '6" pipe']
    assert values(write('k,v\n1,"Elm St, 5\nYork"\n2,b\n')) == ["Elm St, 5\nYork", "b"]


def test_advice_on_a_loggers_header_leads_to_its_rows(values, write):
    top = '"TOA5","Site","CR1000","1234","Std.32","CPU:a.CR1","5678","Hourly"\n'
    top += '"t","k","v"\n"TS","RN","Deg C"\n"","","Avg"\n'
    path, options = write(top + "".join(f'"2024-01-0{at}",{at},{at}.5\n' for at in range(1, 6))), {}
    for _ in range(2):
        with pytest.raises(DataError) as raised:
            values(path, **options)
        name, number = re.search(r"path, (\w+)=(\d+)", str(raised.value)).groups()
        options[name] = int(number)
    assert options == {"skip": 1, "skip_after_header": 2}
    assert values(path, **options) == [1.5, 2.5, 3.5, 4.5, 5.5]


def test_rows_below_the_header(values, write, workbook):
    text = write('Survey\nk,v\n"Your\nage?",Your rating?\n\nQID1,QID2\n21,3\n34,5\n45,4\n')
    rows = [["k", "v"], ["Your age?", "Your rating?"], [], ["QID1", "QID2"], [21, 3], [34, 5], [45, 4]]
    for path in text, workbook(rows):
        with pytest.raises(DataError, match="skip_after_header=3"):
            values(path)
        assert values(path, skip_after_header=3) == [3, 5, 4]


def test_a_stray_byte_garbles_nothing(values, write):
    with pytest.raises(DataError, match=r"line 3 is not in UTF-8.*mend that line"):
        values(write("k,v\n1,Zürich\n".encode() + b"2,caf\xe9\n"))
    path = write("k,v\r1,Zürich\r".encode("cp1252"))
    with pytest.raises(DataError, match=r"line 2 is not in UTF-8.*cp1252"):
        values(path)
    assert values(path, encoding="cp1252") == ["Zürich"]


def test_zip_archives(values, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("folder/a.csv", "k,v\n1,2\n3,5\n")
        archive.writestr("__MACOSX/folder/._a.csv", "")
    assert values(path) == [2, 5]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", "k,v\n1,2\n")
    with pytest.raises(DataError, match="archive of 2 files"):
        values(path)


def test_lock_files_and_backups_are_not_data(values, write, workbook):
    path = workbook([["k", "v"], [1, 2], [3, 5]])
    write(b"\x05owner\0\0", "~$book.xlsx")
    write("k,v\n1,2\n", "old.csv~")
    assert values(path.parent / "*.xlsx") == values(path.parent) == [2, 5]


def test_digits_stored_as_text(values, workbook):
    assert values(workbook([["v"], ["01067"], [10115]])) == ["01067", "10115"]
    assert values(workbook([["v"], ["1.5"], ["2"]])) == [1.5, 2]
    path = workbook([["v"], ["80331"], ["10115"]])
    with pytest.raises(DataError, match=r"stored as text.*factors=.*numbers="):
        values(path)
    assert values(path, factors="v") == ["80331", "10115"]
    assert values(path, numbers="v") == [80331, 10115]


@pytest.mark.parametrize(
    ("header", "merges", "names"),
    [
        ([["id", "Sales"], [None, 2023, 2024]], ["A1:A2", "B1:C1"], ("id", "2023", "2024")),
        ([["id", "Score"], [None, "pre", "post"]], ["B1:C1"], ("id", "pre", "post")),
        ([["id", "x", "y"], []], ["A1:A2", "B1:B2", "C1:C2"], ("id", "x", "y")),
        (
            [["id", "Before", None, "After"], [None, "mean", "sd", "mean", "sd"]],
            ["A1:A2", "B1:C1", "D1:E1"],
            ("id", "Before mean", "Before sd", "After mean", "After sd"),
        ),
    ],
)
def test_merged_header_cells(workbook, header, merges, names):
    rows = [tuple(range(start, start + len(names))) for start in (1, 20, 7)]
    frame = bh.read(workbook([*header, *rows], merges)).to_polars()
    assert (tuple(frame.columns), frame.rows()) == (names, rows)


def test_one_name_over_two_columns_names_neither(values, workbook):
    with pytest.raises(DataError, match="all named 'v'"):
        values(workbook([["k", "v"], [1, 2, 3], [4, 5, 7]], ["B1:C1"]))


def test_times_in_a_workbook(values, workbook):
    rows = [["v"], [0], [1 / 48]]
    assert values(workbook(rows, shown="h:mm")) == [datetime.time(0), datetime.time(0, 30)]
    assert values(workbook([*rows, [1.5]], shown="[h]:mm:ss")) == [0 * HOUR, HOUR / 2, 36 * HOUR]


@pytest.mark.parametrize("hours", [(0, 1, 3), (0, 10, 30)])
def test_a_model_of_times_predicts_for_another_file(write, hours):
    fit = bh.lm("y ~ t", write("t,y\n" + "".join(f"{hour}:00:00,{2 * hour}\n" for hour in hours)))
    assert fit.predict(write("k,t\n1,2:30:00\n", "new.csv")) == pytest.approx([5])
