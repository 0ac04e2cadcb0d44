"""Exports as tools really write them: each kind reads right, or is refused with its cause."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from exports import assert_holds, counts, options, read, seconds, wafers
from hypothesis import given, settings
from hypothesis import strategies as st

from fabnb.errors import InputError
from fabnb.read import read_study, read_units

TABLE = wafers()
CSV = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CSV.splitlines()
FLOW = np.random.default_rng(0).normal(46, 1, len(TABLE)).round(2)
MEASURED = {"Flow": {}}


def flows(form: str = "{:.3f}", **odd: str) -> pd.DataFrame:
    """With a column of values such as 46.580, which could each be a thousand times as much."""
    cells = [odd.get(f"row{i}", form.format(flow)) for i, flow in enumerate(FLOW)]
    return TABLE.assign(Flow=cells)


def scored(folder, layout, text, **changes):
    (folder / "new.csv").write_text(text, encoding="utf-8")
    return read_units(options(**changes), layout, [str(folder / "new.csv")])


CELLS = st.one_of(
    st.sampled_from(["45,2", "45.2", "1,234", "1.234", "4,512,345", "1.234,5", "<0.01", "5 kV"]),
    st.sampled_from(["", "NA", "OVER", "Max", "9.91e+37", "13/03/2026", "03/13/2026", "0:03:20"]),
    st.from_regex(r"-?[0-9.,]{1,8}", fullmatch=True),
    st.text(st.characters(categories=["L", "N", "P", "Zs"]), max_size=6),
)


def assert_one_cell_changes_no_other(folder, cell, row, column, mark, dates):
    written = flows().astype(str)
    for name in ("Temp", "Bias", "Flow"):
        written[name] = written[name].str.replace(".", mark)
    written["Time"] = TABLE["Time"].dt.strftime(dates)
    layout = read(folder, written.to_csv(index=False, sep=";"))[0].layout
    written.loc[row, column] = cell
    text = written.to_csv(index=False, sep=";")
    others = TABLE.assign(Flow=FLOW).drop(row)
    for study in (read(folder, text)[0], scored(folder, layout, text)):
        rest = study.take(study.units["unit"] != TABLE["Wafer"][row])
        assert_holds(rest.without(["Flow"]), others)
        np.testing.assert_allclose(rest.frame()["Flow"], others["Flow"], rtol=1e-6)


@pytest.mark.parametrize(
    ("cell", "column", "mark"),
    [("45,2", "Flow", "."), ("45.2", "Flow", ","), ("03/13/2026", "Time", ".")],
)
def test_a_cell_in_another_convention_changes_no_other(tmp_path, cell, column, mark):
    assert_one_cell_changes_no_other(tmp_path, cell, 0, column, mark, "%d/%m/%Y %H:%M")


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    cell=CELLS,
    row=st.integers(0, len(TABLE) - 1),
    column=st.sampled_from(["Temp", "Bias", "Flow", "Tool", "Time"]),
    mark=st.sampled_from(".,"),
    dates=st.sampled_from(["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"]),
)
def test_changing_one_cell_never_changes_how_another_is_read(
    tmp_path_factory, cell, row, column, mark, dates
):
    folder = tmp_path_factory.mktemp("cell")
    assert_one_cell_changes_no_other(folder, cell, row, column, mark, dates)


@pytest.mark.parametrize("format", [{}, {"decimal": "."}])
@pytest.mark.parametrize("strays", [1, 3])
def test_stray_commas_change_only_themselves_and_are_counted(tmp_path, format, strays):
    table = flows(**{f"row{i}": "45,2" for i in range(strays)})
    study, audit = read(tmp_path, table, targets=MEASURED, format=format)
    assert study.targets["Flow"].tolist() == [45.2] * strays + FLOW[strays:].tolist()
    assert f"other decimal mark: {strays} in 'Flow'" in audit.text()


def test_a_column_split_between_marks_is_refused_until_the_option_settles_it(tmp_path):
    table = flows(**{f"row{i}": "45,2" for i in range(15)})
    with pytest.raises(InputError, match="'Flow'.*format.decimal"):
        read(tmp_path, table)
    study, _ = read(tmp_path, table, format={"decimal": "."})
    np.testing.assert_allclose(study.frame()["Flow"][15:], FLOW[15:], rtol=1e-6)


def test_a_wrong_decimal_option_multiplies_nothing_in_silence(tmp_path):
    with pytest.raises(InputError, match="'Bias'.*leave it unset"):
        read(tmp_path, flows(), format={"decimal": ","})
    _, audit = read(tmp_path, flows().drop(columns=["Temp", "Bias"]), format={"decimal": ","})
    assert "whose '.' separates thousands: 40 in 'Flow'" in audit.text()


def test_a_model_without_a_schema_reads_an_odd_cell_alone(tmp_path):
    layout = read(tmp_path, flows())[0].layout.model_copy(update={"schemas": {}})
    text = flows(row2="45,2")[:5].to_csv(index=False)
    study = scored(tmp_path, layout, text, format={"decimal": "."})
    np.testing.assert_allclose(study.frame()["Flow"], [*FLOW[:2], 45.2, *FLOW[3:5]], rtol=1e-6)


def test_an_option_given_for_scoring_beats_the_files_other_cells(tmp_path):
    layout = read(tmp_path, flows())[0].layout
    text = TABLE[:9].assign(Flow="1,234", Bias=0.5).to_csv(index=False)
    assert scored(tmp_path, layout, text).frame()["Flow"][0] == 1234
    study = scored(tmp_path, layout, text, format={"decimal": ","})
    assert study.frame()["Flow"][0] == pytest.approx(1.234)


@pytest.mark.parametrize(
    ("cell", "value", "note"),
    [
        ("<0.01", 0.01, "the limit that they state: 12 in 'Flow'"),
        ("> 100", 100, "the limit that they state: 12 in 'Flow'"),
        ("OVER", np.nan, "(not numbers): 12 in 'Flow' (such as 'OVER')"),
        ("9.91e+37", np.nan, "overflow): 12 in 'Flow'"),
        ("1E+30", np.nan, "overflow): 12 in 'Flow'"),
        ("46 kPa", np.nan, "(not numbers): 12 in 'Flow'"),
    ],
)
def test_a_sensor_with_many_special_cells_stays_a_sensor(tmp_path, cell, value, note):
    table = flows("{:.2f}", **{f"row{i}": cell for i in range(0, 36, 3)})
    study, audit = read(tmp_path, table)
    np.testing.assert_allclose(study.frame()["Flow"][:3], [value, *FLOW[1:3]], rtol=1e-6)
    assert note in audit.text()


@pytest.mark.parametrize(
    "form",
    ["{}%", "{} %", "{} sccm", "{}°C", "{} Å/min", "{} deg C", "{} Ω·cm", "{} [V]", '="{}"'],
)
def test_units_after_numbers(tmp_path, form):
    study, _ = read(tmp_path, flows(form), targets=MEASURED)
    assert study.targets["Flow"].tolist() == FLOW.tolist()


def test_a_few_percentages_are_numbers(tmp_path):
    study, _ = read(tmp_path, TABLE.assign(Yield=np.resize(["96%", "100%"], len(TABLE))))
    assert study.frame()["Yield"][:2].tolist() == [96, 100]


def test_durations_are_seconds(tmp_path):
    spans = pd.to_timedelta(np.arange(200, 240), unit="s")
    read_as_text, _ = read(tmp_path, TABLE.assign(Took=[f"0:03:{s}" for s in range(20, 60)]))
    with pd.ExcelWriter(tmp_path / "table.xlsx", engine="xlsxwriter") as book:
        TABLE.assign(Took=0).to_excel(book, index=False)
        hours = book.book.add_format({"num_format": "[h]:mm:ss"})
        book.sheets["Sheet1"].write_column(
            1, len(TABLE.columns), spans.total_seconds() / 86400, hours
        )
    minutes, _ = read(tmp_path, TABLE.assign(Took=[f"03:{s}.0" for s in range(20, 60)]))
    for study in (read_as_text, minutes, read_study(options(files="table.xlsx"), tmp_path)[0]):
        np.testing.assert_allclose(study.frame()["Took"], spans.total_seconds())


def test_na_and_none_are_categories(tmp_path):
    table = TABLE.assign(Tool=np.resize(["NA", "None", "EU", "EU"], len(TABLE)))
    assert_holds(read(tmp_path, table)[0], table)


SUMMARIES = "Average,,,1200,0.1,,\nStd Dev,,,300,3,,\nMin:,,,500,-7,,\nMAX,,,1900,6,,\n"
EXPORTS = {
    "statistics": CSV + "\n" + SUMMARIES,
    "statistics in another column": CSV + ",,Mean,1200,0.1,,\n,,3 Sigma,900,9,,\n",
    "limits on top": "\n".join([HEADER, "LSL,,,500,-9,,", "USL,,,1900,9,,", *LINES]),
    "footers": CSV + "(40 rows affected)\nEnd of report\nExported by: Lee\n",
    "statistics in any language": CSV + "Moyenne,,,1200,0.1,,\nÉcart-type,,,300,3,,\n",
    "quantiles": CSV + "Q1,,,900,-2,,\n75%,,,1400,2,,\n",
    "footers in any language": CSV + "Rows,40\n以上\n",
    "units below limits": "\n".join([HEADER, "Spec High,,,1900,9,,", "Unit,,,C,V,,", *LINES]),
    "units with digits": "\n".join([HEADER, ",,,10^-3 K,V,,", *LINES]),
    "a clock that lost its zeros": TABLE.assign(
        Date=TABLE["Time"].dt.strftime("%Y%m%d"),
        Time=TABLE["Time"].dt.strftime("%H%M%S").astype(int),
    ),
    "an optional last column": "\n".join([HEADER + ",Note", LINES[0] + ",", *LINES[1:]]),
    "a column twice": pd.concat([TABLE, TABLE["Lot"]], axis=1),
    "date and time": TABLE.assign(Date=TABLE["Time"].dt.date, Time=TABLE["Time"].dt.time),
}
SPELLINGS = ["%d-%b-%y %I.%M.%S.000000000 %p", "%Y%m%d_%H%M%S", "%Y-%m-%d-%H.%M.%S.%f"]
SPELLINGS += ["%d%b%Y:%H:%M:%S", "%b %d %Y %I:%M%p", "%a %b %d %H:%M:%S %Y", "%Y%m%dT%H%M%S"]
SPELLINGS += ["%Y%m%d%H%M%S00", "%Y%m%d%H%M%S.000", "%Y%m%d%H%M%S%f"]
EXPORTS |= {form: TABLE.assign(Time=TABLE["Time"].dt.strftime(form)) for form in SPELLINGS}
for zone, hours in {"GMT+8": 8, "UTC-05:00": -5, "CET": 1, "+0530": 5.5}.items():
    local = TABLE["Time"] + pd.Timedelta(hours=hours)
    EXPORTS[zone] = TABLE.assign(Time=local.dt.strftime(f"%Y-%m-%d %H:%M:%S {zone}"))
for unit in ("s", "ms", "us", "ns"):
    EXPORTS[f"epoch {unit}"] = TABLE.assign(Time=TABLE["Time"].dt.as_unit(unit).astype("int64"))


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_reads_like_a_clean_table(tmp_path, name):
    study, audit = read(tmp_path, EXPORTS[name])
    assert_holds(study)
    assert counts(audit, "table")["became a unit"] == len(TABLE)
    assert len(scored(tmp_path, study.layout, (tmp_path / "table.csv").read_text("utf-8"))) == 40


def test_a_summary_row_with_no_label_is_no_unit(tmp_path):
    text = CSV + ",,,{Temp:.0f},{Bias:.2f},,\n".format_map(TABLE[["Temp", "Bias"]].mean())
    study, audit = read(tmp_path, text, id=[], lot=None, time=None)
    assert counts(audit, "table")["dropped: summary or limit row"] == 1 and len(study) == 40
    layout = read(tmp_path, CSV)[0].layout
    assert len(scored(tmp_path, layout, text)) == 40
    assert len(scored(tmp_path, layout, CSV + ",,,1000,2,,\n")) == 41


def test_footers_may_outnumber_the_units_to_score(tmp_path):
    text = "\n".join([HEADER, LINES[0], "(1 row affected)", "End of report"])
    assert scored(tmp_path, read(tmp_path, CSV)[0].layout, text).units["unit"].tolist() == ["0001"]


def test_a_wafer_with_a_word_for_its_id_is_kept(tmp_path):
    table = TABLE.assign(Wafer=["Golden", *TABLE["Wafer"][1:]])
    assert_holds(read(tmp_path, table)[0], table)


def test_times_that_a_spreadsheet_rounded_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"rounded times such as 1.77235E\+09"):
        read(tmp_path, TABLE.assign(Time=[f"{time:.5E}" for time in seconds(TABLE["Time"])]))


def test_an_operator_called_max_keeps_his_rows(tmp_path):
    table = TABLE.assign(Tool=np.resize(["Max", "Lee"], len(TABLE)))
    assert_holds(read(tmp_path, table[["Tool", *TABLE.columns.drop("Tool")]])[0], table)


def test_stated_limits_are_offered(tmp_path):
    _, audit = read(tmp_path, EXPORTS["limits on top"], targets={"Temp": {}})
    assert '--lower "Temp=500"' in audit.text() and '--upper "Temp=1900"' in audit.text()


@pytest.mark.parametrize(
    ("form", "message", "setting"),
    [
        ("%y%m%d%H%M%S", "260301083000.*time_format", "%y%m%d%H%M%S"),
        ("%d%m%Y%H%M", "time_format", "%d%m%Y%H%M"),
        ("%Y-%m-%d %H:%M:%S CST", "zone 'CST'", "%Y-%m-%d %H:%M:%S CST"),
        ("day %j of %Y at %Hh%M", "not a date.*time_format", "day %j of %Y at %Hh%M"),
    ],
)
def test_time_format_covers_any_other_spelling(tmp_path, form, message, setting):
    table = TABLE.assign(Time=TABLE["Time"].dt.strftime(form))
    with pytest.raises(InputError, match=message):
        read(tmp_path, table)
    assert_holds(read(tmp_path, table, format={"time_format": setting})[0])


def test_a_day_and_a_clock_of_any_name_are_joined_as_advised(tmp_path):
    table = TABLE.assign(Day=TABLE["Time"].dt.date, Time=TABLE["Time"].dt.time)
    with pytest.raises(InputError, match=r'--time "Day\+Time"'):
        read(tmp_path, table)
    assert_holds(read(tmp_path, table, time="Day+Time")[0])


@pytest.mark.parametrize(
    "header",
    [
        "Wafer,Lot,Time,RF,,Tool,Result\n,,,Mean,Std,,",
        "Wafer,Lot,Time,RF,RF,Tool,Result\n,,,Mean,Std,,",
    ],
)
def test_a_two_row_header_names_every_column(tmp_path, header):
    study, _ = read(tmp_path, "\n".join([header, *LINES]))
    assert list(study.frame()) == ["RF Mean", "RF Std"]
    np.testing.assert_allclose(study.table, TABLE[["Temp", "Bias"]], rtol=1e-6)


def test_a_column_with_no_name_is_shown_and_can_be_the_id(tmp_path):
    text = CSV.removeprefix("Wafer")
    assert "dropped: column 1 (has no name" in read(tmp_path, text, id=[])[1].text()
    assert_holds(read(tmp_path, text, id="column 1")[0])


def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"'2.60309E\+11' were rounded"):
        read(tmp_path, TABLE.assign(Wafer=[f"2.60{309 + i // 2}E+11" for i in range(40)]))


def test_parquet_decimal_ids_and_binary_columns(tmp_path):
    ids = [str(20260309000000001 + i) for i in range(len(TABLE))]
    table = pa.Table.from_pandas(TABLE.assign(Wafer=list(map(Decimal, ids))))
    keys = [uuid.UUID(int=i).bytes for i in range(len(TABLE))]
    table = table.append_column("Key", pa.array(keys, pa.uuid()))
    table = table.append_column("Image", pa.array([b"\xff" + key for key in keys]))
    pyarrow.parquet.write_table(table, tmp_path / "table.parquet")
    study, _ = read_study(options(files="table.parquet", ignore="Image"), tmp_path)
    assert_holds(study, TABLE.assign(Wafer=ids))


def test_what_a_file_holds_counts_and_not_its_ending(tmp_path):
    TABLE.to_csv(tmp_path / "table.xls", index=False, sep="\t")
    assert_holds(read_study(options(files="table.xls"), tmp_path)[0])
    TABLE.to_parquet(tmp_path / "table.dat")
    assert_holds(read_study(options(files="table.dat"), tmp_path)[0])
    (tmp_path / "table.csv").write_bytes(bytes(range(256)) * 9)
    with pytest.raises(InputError, match="is a binary file"):
        read_study(options(), tmp_path)


@pytest.mark.parametrize("name", ["温度", "压力", "流量", "厚度"])
def test_a_short_chinese_name_is_never_taken_for_another_language(tmp_path, name):
    (tmp_path / "table.csv").write_bytes(CSV.replace("Temp", name).encode("gbk"))
    try:
        study, _ = read_study(options(), tmp_path)
    except InputError as error:
        assert "format.encoding" in str(error)
        study, _ = read_study(options(format={"encoding": "gbk"}), tmp_path)
    assert list(study.frame()) == [name, "Bias"]


def test_tables_are_joined_by_id(tmp_path):
    later = TABLE["Time"] + pd.Timedelta(days=1)
    TABLE[["Wafer", "Time", "Temp", "Bias"]].to_csv(tmp_path / "process.csv", index=False)
    TABLE[["Wafer", "Lot", "Tool"]][::-1].to_csv(tmp_path / "route.csv", index=False)
    results = TABLE[["Wafer", "Result"]].assign(Time=later)
    results.to_excel(tmp_path / "yield.xlsx", index=False)
    data = options(files=["process.csv", "route.csv", "yield.xlsx"])
    assert_holds(read_study(data, tmp_path)[0])
    TABLE[["Wafer", "Lot", "Tool"]].assign(Temp=1, A=2, B=3).to_csv(tmp_path / "route.csv")
    with pytest.raises(InputError, match="Two tables differ in 'Temp'"):
        read_study(data, tmp_path)
    TABLE[["Lot", "Tool"]].assign(Wafer="W" + TABLE["Wafer"]).to_csv(tmp_path / "route.csv")
    with pytest.raises(InputError, match="belong together"):
        read_study(data, tmp_path)


def test_a_data_frame_loses_its_summary_rows_in_training(tmp_path):
    (tmp_path / "table.csv").write_text(EXPORTS["statistics"])
    frame = pd.read_csv(tmp_path / "table.csv")
    assert len(read_study(options(time=None), tmp_path, frame)[0]) == len(TABLE)


def test_a_data_frame_reads_like_its_file(tmp_path):
    frame = TABLE.astype({"Bias": pd.SparseDtype(float)}).set_index("Wafer")
    study, _ = read_study(options(), tmp_path, frame)
    assert_holds(study)
    assert study.units["time"].tolist() == seconds(TABLE["Time"])
