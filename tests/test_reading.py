"""Tables as people save them, against the frame that they were written from."""

import csv
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from exports import assert_holds, counts, options, public_data, read, seconds, wafers
from hypothesis import given, settings
from hypothesis import strategies as st

from fabnb.errors import InputError
from fabnb.files import expand
from fabnb.formats.model_2.reading import migrate
from fabnb.read import read_results, read_study, read_units
from fabnb.study.audit import Audit
from fabnb.study.layout import Layout
from fabnb.study.schema import Clock, Schema

TABLE = wafers()
CSV = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CSV.splitlines()
SEEDED = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def dated(form):
    return TABLE.assign(Time=TABLE["Time"].map(lambda time: form.format(time)))


def with_temp(write, **how):
    return TABLE.assign(Temp=TABLE["Temp"].map(write)).to_csv(index=False, **how)


SAVED = {
    "clean": CSV,
    "newest first": TABLE[::-1],
    "title and details": "Result report\nLot,L0\n\n" + CSV,
    "separator line": "sep=;\n" + TABLE.to_csv(index=False, sep=";", decimal=","),
    "units row": "\n".join([HEADER, ",,,°C,V,,", *LINES]),
    "blank rows": "\n".join([HEADER, *LINES[:5], "", "  ", ",,,,,,", *LINES[5:], ",,"]),
    "totals": CSV + "Total,,,48000,3,,\n",
    "two exports joined": "\n".join([HEADER, *LINES[:5], HEADER, *LINES[5:]]),
    "overlapping exports": "\n".join([HEADER, *LINES[:30], *LINES[20:]]),
    "rows end in a separator": "\n".join([HEADER, *(line + "," for line in LINES)]),
    "spaces and case": CSV.replace(",", " , ").replace("Fail", "FAIL").replace("Temp", "TEMP"),
    "one odd spelling": CSV.replace("Etch A", "etch a", 1).replace("Etch B", "ETCH  B", 1),
    "marks in a name": TABLE.assign(**{"Note|a;b": ""}),
    "thousands commas": with_temp("{:,.2f}".format),
    "thousands points": with_temp(
        lambda x: f"{x:_.2f}".replace(".", ",").replace("_", "."), sep=";", decimal=","
    ),
    "thousands spaces": with_temp(lambda x: f"{x:_.2f}".replace("_", "\xa0")),
    "typographic minus": CSV.replace(",-", ",−"),
    "day first": dated("{:%d.%m.%Y %H:%M}"),
    "month first": dated("{0.month}/{0.day}/{0:%Y %I:%M %p}"),
    "month name": dated("{:%d-%b-%Y %H:%M}"),
    "Japanese date": dated("{0.year}年{0.month}月{0.day}日 {0:%H:%M}"),
    "compact date": dated("{:%Y%m%d%H%M%S}"),
    "time zone": TABLE.assign(Time=TABLE["Time"].dt.tz_localize("UTC").dt.tz_convert("+09:00")),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name):
    study, audit = read(tmp_path, SAVED[name])
    assert_holds(study)
    assert counts(audit, "table")["became a unit"] == len(TABLE)


def assert_dialect_reads(
    folder, seed, order, dialect, encoding, ending, quoting, blank, suffix, cut
):
    table = wafers(seed=seed)
    table.loc[seed % 40, "Temp"] = np.nan
    how = {"sep": dialect[0], "decimal": dialect[1], "lineterminator": ending, "quoting": quoting}
    shuffled = table.sample(frac=1, random_state=seed)[order]
    for i, part in enumerate((shuffled[:cut], shuffled[cut:])):
        part.to_csv(folder / f"{i}.{suffix}", index=False, encoding=encoding, na_rep=blank, **how)
    assert_holds(read_study(options(files=f"*.{suffix}", missing=-9999), folder)[0], table)


@pytest.mark.parametrize(
    "how",
    [
        ((";", ","), "utf-8-sig", "\r\n", 0, "#DIV/0!", "csv.zip", 1),
        (("\t", ","), "utf-16", "\r\n", 0, "N/A", "CSV", 20),
        ((",", ","), "utf-8", "\n", 1, "-9999", "csv.gz", 39),
    ],
)
def test_some_dialects_give_the_same_study(tmp_path, how):
    assert_dialect_reads(tmp_path, 1, list(TABLE)[::-1], *how)


@pytest.mark.slow
@SEEDED
@given(
    st.tuples(
        st.integers(0, 999),
        st.permutations(list(TABLE)),
        st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (",", ",")]),
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
        st.sampled_from(["\n", "\r\n"]),
        st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        st.sampled_from(["", "N/A", "#DIV/0!", "-9999"]),
        st.sampled_from(["csv", "csv.gz", "csv.zip", "CSV"]),
        st.integers(1, 39),
    )
)
def test_any_dialect_gives_the_same_study(tmp_path_factory, how):
    assert_dialect_reads(tmp_path_factory.mktemp("a folder [1]"), *how)


@SEEDED
@given(st.integers(0, len(CSV) - 1))
def test_a_cut_off_file_is_refused_or_loses_only_its_end(tmp_path_factory, length):
    try:
        study, _ = read(tmp_path_factory.mktemp("cut"), CSV[:length])
    except InputError:
        return
    assert_holds(study.take(np.arange(len(study) - 1)), TABLE[: len(study) - 1])
    assert study.targets["Result"].iloc[-1] != (TABLE["Result"][len(study) - 1] == "Pass")


@pytest.mark.parametrize(
    ("encoding", "temp", "tool"),
    [
        ("cp1252", "Temp (°C)", "Ätzkammer"),
        ("cp932", "温度", "エッチング装置"),
        ("gbk", "温度", "刻蚀腔室"),
        ("cp950", "溫度", "蝕刻機台"),
        ("cp949", "온도", "식각장비"),
        ("utf-16-le", "Temp", "Etch A"),
        ("utf-16-be", "Temp", "Etch A"),
        ("utf-8", "Temp", "Meë Sätä"),
    ],
)
def test_windows_text(tmp_path, encoding, temp, tool):
    text = CSV.replace("Temp", temp).replace("Etch A", tool)
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    study, _ = read_study(options(), tmp_path)
    assert list(study.frame()) == [temp, "Bias"]
    assert set(study.context["Tool"]) == {tool, "Etch B"}


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16-le"])
def test_words_far_down_a_file_count_towards_its_encoding(tmp_path, encoding):
    words = ["膜厚"] * 2500 + ["温度", "射频功率", "气体流量"] * 10
    table = pd.DataFrame({"测量": words, "Wafer": range(len(words)), "Temp": 1.5})
    table.to_csv(tmp_path / "new.csv", index=False, encoding=encoding)
    layout = read(tmp_path, TABLE)[0].layout.model_copy(update={"context": ["测量"]})
    study = read_units(options(), layout, [str(tmp_path / "new.csv")])
    assert study.context["测量"].tolist() == words


@pytest.mark.slow
@SEEDED
@given(
    name=st.text("ABCDEFGHIJKLMNOPQRSTUVWXYZ_", min_size=12, max_size=80),
    tool=st.text(st.characters(categories=["Ll", "Lo", "So"]), max_size=3),
)
def test_ascii_and_utf8_are_never_taken_for_another_encoding(tmp_path_factory, name, tool):
    table = TABLE.assign(Tool=f"Etch {tool}.")
    table.insert(0, name, 1.5)
    study, audit = read(tmp_path_factory.mktemp("text"), table)
    assert set(study.context["Tool"]) == {unicodedata.normalize("NFC", f"Etch {tool}.")}
    assert "Text was read as" not in audit.text()


def test_a_few_rows_of_a_frame_read_as_many_do(tmp_path):
    layout = read(tmp_path, TABLE)[0].layout
    frame = TABLE.astype({"Temp": "float32", "Bias": "Float64", "Tool": "category"})
    frame.loc[0, ["Time", "Temp", "Bias", "Tool"]] = [pd.NaT, np.nan, pd.NA, None]
    many, few = (read_units(options(), layout, rows) for rows in (frame, frame[:3]))
    np.testing.assert_array_equal(few.values, many.values[:3])
    for part in ("units", "context", "targets"):
        pd.testing.assert_frame_equal(getattr(few, part), getattr(many, part)[:3])
    assert np.isnan(few.values[0]).all()
    assert few.units["time"][1:].tolist() == seconds(frame["Time"][1:3])


@pytest.mark.parametrize("rows", [3, 30])
@pytest.mark.parametrize(
    ("ids", "tools"),
    [("Int64", "Float32"), ("int64[pyarrow]", "float32[pyarrow]"), ("category", "float32")],
)
def test_a_frames_labels_keep_their_digits_beside_a_gap(tmp_path, rows, ids, tools):
    layout = read(tmp_path, TABLE)[0].layout
    numbers = [202603140000000001 + i for i in range(rows - 1)]
    frame = TABLE[:rows].assign(
        Wafer=pd.Series([*numbers, None], dtype="Int64").astype(ids),
        Tool=pd.Series([0.1] * rows, dtype=tools),
        Notes=[["unused", "list"]] * rows,
    )
    study = read_units(options(), layout, frame)
    assert study.units["unit"].tolist() == [*map(str, numbers), f"row {rows}"]
    assert set(study.context["Tool"]) == {"0.1"}


def test_excel_and_parquet(tmp_path):
    TABLE.to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Cover")
        TABLE.set_index(["Lot", "Wafer"]).to_excel(book, sheet_name="Data", startrow=3)  # Merged.
    for name in ("table.parquet", "table.xlsx"):
        assert_holds(read_study(options(files=name), tmp_path)[0])


EARLY = TABLE.assign(Time=pd.date_range("2026-03-04", periods=40, freq="h"))
WHOLE = TABLE.assign(Temp=np.arange(1001, 1041), Bias=7)
SERIAL = (TABLE["Time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)


@pytest.mark.parametrize(
    ("table", "text", "message", "setting"),
    [
        (
            EARLY,
            EARLY.to_csv(index=False, date_format="%m/%d/%Y %H:%M"),
            "'Time'.*03/04/2026.*format.date_order",
            {"date_order": "month_first"},
        ),
        (
            TABLE,
            TABLE.to_csv(index=False, date_format="%y/%m/%d %H:%M"),
            "'Time'.*26/03/01.*format.date_order",
            {"date_order": "year_first"},
        ),
        (
            WHOLE,
            WHOLE.assign(Temp=WHOLE["Temp"].map("{:,}".format)),
            "'Temp'.*1,001.*format.decimal",
            {"decimal": "."},
        ),
        (
            TABLE,
            TABLE.assign(Time=SERIAL),
            "'Time'.*46082.*format.time_unit",
            {"time_unit": "spreadsheet_days"},
        ),
    ],
    ids=["month", "year", "thousands", "serial"],
)
def test_an_ambiguous_file_names_the_setting_that_settles_it(
    tmp_path, table, text, message, setting
):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(tmp_path, text)
    assert_holds(read(tmp_path, text, format=setting)[0], table)


def test_thousands_points_follow_the_files_decimal_commas(tmp_path):
    table = WHOLE.assign(Bias=TABLE["Bias"])
    written = table.assign(Temp=[f"1.{n % 1000:03}" for n in table["Temp"]])
    assert_holds(read(tmp_path, written.to_csv(index=False, sep=";", decimal=","))[0], table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (CSV[:-25], "cut off"),
        (CSV.replace("Result", "Results"), "no column 'Result'.*Did you mean 'Results'"),
        (CSV.replace("Lot", "Batch"), "no column 'Lot'"),
        (CSV.replace("Bias", "temp"), "two columns named 'Temp'"),
        (CSV.replace("Fail", "Pass"), r"'Pass' \(40\).*none is"),
        (CSV.replace("Pass", "Fail"), "none passes"),
        (CSV.replace("Pass", "Rework", 2), r"'Rework' \(2\).*passing"),
        (CSV.replace("2026-03-02", "Monday"), "Monday.*not a date"),
        (
            "\n".join([HEADER, *LINES[:35], LINES[35].replace("Pass", '"Pass'), *LINES[36:]]),
            "not closed",
        ),
        (CSV.replace("2026-03-14", "14/03/2026").replace("2026-03-15", "03/15/2026"), "one order"),
        (TABLE[:12], "Only 12 units"),
        (TABLE.assign(Wafer=np.arange(40) % 5), "several lots"),
        (TABLE.drop(columns=["Temp", "Bias", "Tool"]), "no column of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_bad_input_gives_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_unmeasured_is_never_a_pass(tmp_path):
    table = TABLE.assign(Depth=np.arange(40.0))
    table.loc[:3, "Result"] = ["", "N/A", "pending", "Rework"]
    table.loc[:2, "Depth"] = [np.nan, -9999, 5000]
    targets = {"Result": {"fail": "Fail", "passing": "Pass"}, "Depth": {}}
    study, audit = read(tmp_path, table, targets=targets, missing=-9999, valid={"Depth": (0, 99)})
    assert study.targets.isna().sum().to_dict() == {"Result": 4, "Depth": 3}
    assert "1 in 'Depth'" in next(note for note in audit.notes if "valid" in note)


def test_latest_per_site_then_mean_and_any_fail(tmp_path):
    table = TABLE.assign(Site=1, Depth=TABLE["Bias"], Seen=TABLE["Time"] + pd.Timedelta(hours=1))
    hours = TABLE["Time"][0] + pd.to_timedelta([5, 3, 2, 9], unit="h")
    again = table.loc[[0, 0, 0, 0]].assign(
        Site=[1, 2, 2, 3], Depth=[10, 20, 99, None], Result=["Pass", "Fail", "Pass", ""], Seen=hours
    )
    targets = {"Result": {"fail": "Fail"}, "Depth": {}}
    study, audit = read(
        tmp_path, pd.concat([again, table]), targets=targets, site="Site", measured_at="Seen"
    )
    assert study.targets.iloc[0].to_dict() == {"Result": 1, "Depth": 15}
    assert study.units["arrival"][0] == hours[0].timestamp()
    assert counts(audit, "table") == {
        "rows read": 44,
        "replaced by a later row of the unit": 2,
        "merged: a further site": 2,
        "became a unit": 40,
    }


def test_roles(tmp_path):
    table = TABLE.assign(Comment=[f"note {i}" for i in range(40)], Slot=np.arange(40) % 3, Old=1)
    table.loc[7, "Wafer"], table.loc[8, "Time"] = "", None
    roles = {"id": ["Lot", "Wafer"], "domain": ["Tool", "Slot"], "ignore": "Old"}
    study, audit = read(tmp_path, table, delay_hours=2, **roles)
    first = study.units.iloc[0]
    assert (first["unit"], first["lot"]) == ("L0/0001", "L0")
    assert first["domain"] == first["chamber"] == f"{TABLE['Tool'][0]}/0"
    assert first["arrival"] - first["time"] == 7200
    assert list(study.context) == ["Tool", "Slot"]
    role = audit.columns.set_index("column")["role"]
    assert set(role.index) == set(table)
    assert role[["Comment", "Old", "Temp"]].tolist() == ["dropped", "ignored", "sensor"]
    assert counts(audit, "table")["dropped: no id"] == 1
    assert counts(audit, "units")["dropped: no time"] == 1


def test_new_units_keep_their_order_and_take_the_saved_layout(tmp_path):
    trained, _ = read(tmp_path, TABLE)
    new = TABLE.loc[[9, 2], ["Bias", "Wafer", "Result"]].rename(columns=str.upper).assign(Extra=1)
    new["RESULT"] = ["Fail", "Hold"]
    new.to_csv(tmp_path / "new.csv", index=False)
    for source in (new, [str(tmp_path / "new.csv")]):
        study = read_units(options(), trained.layout, source)
        assert study.units["unit"].tolist() == ["0010", "0003"]
        np.testing.assert_allclose(study.table, [[np.nan, b] for b in new["BIAS"]], rtol=1e-6)
        np.testing.assert_array_equal(study.targets["Result"], [1, np.nan])
        assert study.context["Tool"].tolist() == ["", ""]
    with pytest.raises(InputError, match="no units to score"):
        read_units(options(), trained.layout, TABLE[:0])
    results = read_units(options(), trained.layout, TABLE[["Wafer", "Result"]])
    assert np.isnan(results.values).all() and results.units["named"].all()
    slots = read_units(
        options(), trained.layout, TABLE[:6].assign(Wafer=[1, 2, 1, 1, 3, ""], Lot="")
    )
    assert slots.units["conflicting_rows"].tolist() == [3, 1, 1, 1]
    assert slots.units["named"].tolist() == [True, True, True, False]


def test_results_at_later_times_are_of_later_passes(tmp_path):
    sites = TABLE.merge(pd.DataFrame({"Site": ["a", "b"], "Depth": [1.0, 2.0]}), how="cross")
    data = options(site="Site", targets={"Depth": {}})
    layout = read_study(data, tmp_path, sites.assign(Depth=sites["Depth"] + sites["Bias"]))[
        0
    ].layout
    reworked = sites[2:4].assign(Time=sites["Time"] + pd.Timedelta(days=1), Depth=[5.0, 9.0])
    first, second = read_results(data, layout, pd.concat([reworked, sites[:4]]), Audit())
    assert first.units["unit"].tolist() == ["0001", "0002"]
    assert first.targets["Depth"].tolist() == [1.5, 1.5]
    assert second.units["unit"].tolist() == ["0002"]
    assert second.targets["Depth"].tolist() == [7]
    assert second.sites[["unit", "value"]].to_numpy().tolist() == [["0002", 5], ["0002", 9]]


def test_a_format_2_schema_keeps_its_meaning():
    old = {"given": {"decimal": ","}, "firm": True, "clock": "elapsed times"}
    member = {"layout": {"steps": [], "features": [], "schemas": {"traces": old}}}
    migrate(member)
    schema = Schema.model_validate(member["layout"]["schemas"]["traces"])
    assert schema == Schema(
        options={"decimal": ","}, options_win=True, clock=Clock.ELAPSED, cells_as_shown=False
    )


def test_a_model_from_before_schemas_reads_none_as_blank(tmp_path):
    layout = read(tmp_path, TABLE)[0].layout
    intake = {"data": options().model_dump(), "layout": layout.model_dump(exclude={"schemas"})}
    migrate({"intake": intake})
    new = TABLE[:1].assign(Tool="None")
    assert read_units(options(), layout, new).context["Tool"][0] == "None"
    assert read_units(options(), Layout(**intake["layout"]), new).context["Tool"][0] == ""


def test_what_training_proved_settles_a_one_row_file(tmp_path):
    written = TABLE.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    trained, _ = read(tmp_path, written)
    (tmp_path / "new.csv").write_text("Time;Temp\n03/04/2026;1,234\n")
    new = [str(tmp_path / "new.csv")]
    study = read_units(options(), trained.layout, new)
    assert study.units["time"].tolist() == seconds(["2026-04-03"])
    assert study.table[0, 0] == pytest.approx(1.234)
    (tmp_path / "new.csv").write_text("Time,Temp\n03/14/2026,1.234\n")  # Its own proof.
    study = read_units(options(), trained.layout, new)
    assert study.units["time"].tolist() == seconds(["2026-03-14"])
    assert study.table[0, 0] == pytest.approx(1.234)


def test_imports_stay_light():
    probe = """
import sys, fabnb.files
assert not {"numpy", "pydantic"} & set(sys.modules)
import fabnb.read
assert not {"sklearn", "duckdb", "keras"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", probe], check=True)


def test_expand(tmp_path):
    for name in ("b.xlsx", "a [1].xlsx", "~$b.xlsx"):
        (tmp_path / name).touch()
    found = expand(["*.xlsx", "a [1].xlsx", str(tmp_path / "b.*")], tmp_path)
    assert found == [tmp_path / "a [1].xlsx", tmp_path / "b.xlsx"]
    with pytest.raises(InputError, match="No file matches '.*csv'"):
        expand(["*.xlsx", "*.csv"], tmp_path)


def test_seagate_arrays(tmp_path):
    labels = np.load(public_data() / "seagate" / "label_test.npy")
    features = np.random.default_rng(0).random((len(labels), 2, 6), np.float32)
    features[:, :, -1] = 0
    features[::3, 1, -1] = 1
    for name, rows in (
        ("train", np.s_[:20000]),
        ("val", np.s_[20000:23000]),
        ("test", np.s_[23000:]),
    ):
        np.save(tmp_path / f"X_{name}.npy", features[rows])
        np.save(tmp_path / f"label_{name}.npy", labels[rows])
    targets = {f"task {i + 1}": {"fail": 1} for i in range(11)}
    data = options(files="*.npy", targets=targets, id=[], time=None, lot=None)
    study, _ = read_study(data, tmp_path)
    assert isinstance(study.values, np.memmap)
    np.testing.assert_array_equal(study.values[:, 0], features[:, 0, :-1])
    np.testing.assert_array_equal(study.mask[:, 1], np.arange(len(labels)) % 3 > 0)
    measured = study.targets.stack().dropna()
    assert len(measured) / study.targets.size == pytest.approx(0.165, abs=0.001)
    assert measured.mean() == pytest.approx(0.012, abs=0.001)
    sizes = study.units["split"].value_counts().to_dict()
    assert sizes == {"train": 20000, "validation": 3000, "test": len(labels) - 23000}
