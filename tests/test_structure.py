"""A file's structure: blocks, sheets, summaries and ids that are in no column."""

import numpy as np
import pandas as pd
import pytest
from exports import assert_holds, counts, options, read, samples, wafers
from studies import THICK, built
from studies import wafers as line

import fabnb
from fabnb.errors import InputError
from fabnb.read import read_study, read_units

TABLE = wafers()
DEPTHS = np.random.default_rng(0).normal(100, 2, (len(TABLE), 3)).round(2)
SITE_ROLES = {"site": "Site", "targets": {"Depth": {}}}


def with_sites(folder, text=None, name="sites.csv", **changes):
    if text is not None:
        (folder / name).write_text(text)
    roles = SITE_ROLES | {"files": ["table.csv", name]} | changes
    return read(folder, TABLE.drop(columns="Result"), **roles)


def site_lines(depths):
    return "".join(f"P{site},{depth},1\n" for site, depth in enumerate(depths))


def blocks(form):
    return "".join(
        form.format(wafer=wafer, rows=site_lines(depths), header="Site,Depth,Fit\n")
        for wafer, depths in zip(TABLE["Wafer"], DEPTHS, strict=True)
    )


BLOCKS = {
    "a header in each": blocks("Wafer,{wafer}\n{header}{rows}"),
    "several details": blocks("Recipe,R1\n# Wafer: {wafer}\nSlot,3\n\n{header}{rows}\n"),
    "one header on top": "Site,Depth,Fit\n" + blocks("Wafer,{wafer},\n{rows}"),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_each_block_of_sites_goes_to_the_wafer_above_it(tmp_path, name):
    study, audit = with_sites(tmp_path, BLOCKS[name])
    np.testing.assert_allclose(study.targets["Depth"], DEPTHS.mean(axis=1))
    assert counts(audit, "table")["merged: a further site"] == 80


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Site,Depth,Fit\n" + blocks("{rows}Wafer,{wafer}\n"), "rows above the first such line"),
        (BLOCKS["a header in each"] + "Wafer,0001\nSite,Fit,Depth\nP0,1,99\n", "another order"),
        ("Wafer,Site,Depth\n", "sites.csv has no rows"),
        ("FileVersion 1 2;\nWaferID 1;\n", "sites.csv is a KLARF file"),
        ("Wafer,Site,Depth\n0001,A,Scrap\n", "sites.csv, column 'Depth': the target holds"),
        ("a," * 200_000, "sites.csv has over 20,000 columns"),
    ],
    ids=["id below", "order", "empty", "KLARF", "word", "wide"],
)
def test_a_refusal_names_the_file_and_what_was_seen(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        with_sites(tmp_path, text)


def test_blocks_of_samples_and_unused_channels(tmp_path):
    frame = samples(TABLE)
    text = ""
    for wafer, rows in frame.groupby("Wafer"):
        lines = rows.drop(columns="Wafer").to_csv(index=False, header=False, lineterminator="\n")
        text += f"Wafer,{wafer}\nTime,Step,Power,Flow\n" + lines.replace("\n", ",-,-\n")
    (tmp_path / "trace.csv").write_text(text)
    study, _ = read(tmp_path, TABLE, traces={"files": "trace.csv", "step": "Step"})
    expected = frame[frame["Step"] == "Etch"].groupby("Wafer")["Power"].max()
    found = study.frame().filter(regex="(?=.*Etch)(?=.*Power)(?=.*max)")
    np.testing.assert_allclose(found.squeeze(), expected, rtol=1e-6)


@pytest.mark.parametrize("pattern", [None, "map_{Wafer}_*"])
def test_a_site_file_for_each_wafer_has_the_id_in_its_name(tmp_path, pattern):
    for wafer, depths in zip(TABLE["Wafer"], DEPTHS, strict=True):
        (tmp_path / f"map_{wafer}_post.csv").write_text("Site,Depth,Fit\n" + site_lines(depths))
    study, _ = with_sites(tmp_path, name="map_*.csv", file_name=pattern)
    np.testing.assert_allclose(study.targets["Depth"], DEPTHS.mean(axis=1))


def test_a_wafers_own_mean_and_range_are_not_sites(tmp_path):
    text = "Wafer,Site,Depth\n"
    for wafer, depths in zip(TABLE["Wafer"], DEPTHS, strict=True):
        rows = [*enumerate(depths), ("", depths.mean()), ("", np.ptp(depths)), ("", 1.5)]
        text += "".join(f"{wafer},{site},{depth:.2f}\n" for site, depth in rows)
    study, audit = with_sites(tmp_path, text)
    np.testing.assert_allclose(study.targets["Depth"], DEPTHS.mean(axis=1))
    assert counts(audit, "table")["dropped: summary of a unit's sites"] == 120


def test_repeated_names_are_told_apart_by_words_and_not_by_numbers(tmp_path):
    top = "Quantity,,,Temp,Bias,,\nRange,,,900.5,12.1,,\n"
    text = top + TABLE.to_csv(index=False).replace("Temp,Bias", "Value,Value")
    assert list(read(tmp_path, text)[0].frame()) == ["Temp Value", "Bias Value"]
    assert list(read(tmp_path, text, targets={"Temp": {}})[0].frame()) == ["Bias"]


@pytest.mark.parametrize("statistic", ["mean", "median", "min", "max", "std"])
def test_a_last_row_that_is_a_statistic_to_its_last_digit_is_no_unit(tmp_path, statistic):
    def with_summary(table):
        return pd.concat([table, table[["Temp", "Bias"]].agg([statistic]).round(3)])

    no_id = {"id": [], "lot": None, "time": None}
    assert len(read(tmp_path, with_summary(TABLE), **no_id)[0]) == 40
    layout = read(tmp_path, TABLE)[0].layout
    with_summary(TABLE[:6]).to_csv(tmp_path / "new.csv", index=False)
    assert len(read_units(options(), layout, [str(tmp_path / "new.csv")])) == 6


def workbook(path, sheets, formats=None):
    with open(path, "wb") as file, pd.ExcelWriter(file, engine="xlsxwriter") as book:
        for name, table in sheets.items():
            table.to_excel(book, sheet_name=name, index=False)
            for column, code in (formats or {}).items():
                place = table.columns.get_loc(column)
                style = book.book.add_format({"num_format": code})
                book.sheets[name].write_column(1, place, table[column], style)


def test_percentages_and_ids_are_read_as_a_workbook_shows_them(tmp_path):
    ids = [f"7301.{number:02}" for number in range(1, 41)]
    shares = DEPTHS[:, 0] / 110
    table = TABLE.assign(Wafer=list(map(float, ids)), Yield=shares)
    formats = {"Wafer": "0.00", "Yield": "0.0%", "Bias": '0.0"%"', "Temp": "0.00"}
    workbook(tmp_path / "table.xls", {"Data": table}, formats)
    study, _ = read_study(options(files="table.xls", targets={"Yield": {}}), tmp_path)
    assert study.units["unit"].tolist() == ids
    np.testing.assert_allclose(study.targets["Yield"], 100 * shares)
    np.testing.assert_allclose(study.table, TABLE[["Temp", "Bias"]], rtol=1e-6)


def test_sheets_of_other_units_continue_the_table_and_the_rest_are_named(tmp_path):
    notes = pd.DataFrame({"Note": ["Exported by hand"]})
    workbook(tmp_path / "a.xlsx", {"March": TABLE[:25], "April": TABLE[25:], "Notes": notes})
    study, audit = read_study(options(files="a.xlsx"), tmp_path)
    assert_holds(study)
    assert "did not read the sheets ['Notes']" in audit.text()

    workbook(tmp_path / "a.xlsx", {"Mon": TABLE[:4], "Tue": TABLE[4:8].drop(columns="Bias")})
    assert len(read_units(options(), study.layout, [str(tmp_path / "a.xlsx")])) == 8


def test_sheets_that_share_units_are_read_together_only_when_asked(tmp_path):
    workbook(tmp_path / "a.xlsx", {"Week 1": TABLE[:25], "Week 2": TABLE[20:]})
    with pytest.raises(InputError, match="'Week 1', 'Week 2'.*--sheet"):
        read_study(options(files="a.xlsx"), tmp_path)
    assert_holds(read_study(options(files="a.xlsx", format={"sheet": "week *"}), tmp_path)[0])


def test_results_that_are_all_out_of_spec_stop_a_study(tmp_path):
    with pytest.raises(InputError, match="All 40 results of 'Bias' are out of spec"):
        read(tmp_path, TABLE, targets={"Bias": {"lower": 88}})


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1m 40s", "2m", "1h 0m 5s", "59s"], [100, 120, 3605, 59]),
        (["$46", "$47.5"], [46, 47.5]),
        (["48 mTorr", "53 mTorr"], [48, 53]),
    ],
)
def test_durations_prices_and_a_few_readings_are_numbers(tmp_path, cells, values):
    study, _ = read(tmp_path, TABLE.assign(Extra=np.resize(cells, 40)))
    assert study.frame()["Extra"].tolist() == np.resize(values, 40).tolist()


def test_numbers_that_a_spreadsheet_regrouped_are_queried(tmp_path):
    with pytest.raises(InputError, match="'Force': in '2.703.100'"):
        read(tmp_path, TABLE.assign(Force=[f"2.703.{100 + row}" for row in range(40)]))


def test_a_further_column_of_dates_is_no_category(tmp_path):
    study, audit = read(tmp_path, TABLE.assign(Shipped=np.resize(["2026-04-01", "2026-04-08"], 40)))
    assert study.layout.context == ["Tool"] and "Shipped (further times" in audit.text()


def test_results_in_another_unit_are_not_recorded_but_an_excursion_is(tmp_path):
    table = line(240)
    model = built(table, THICK, {}, models=["linear"])[0].model
    results = table[-10:][["Wafer", "Thick"]]
    log = tmp_path / "log.sqlite"
    with pytest.raises(InputError, match="All 10 results of 'Thick' are out of spec"):
        model.record(results.assign(Thick=results["Thick"] / 100), log=log)
    assert not log.exists()
    high = model.layout.targets["Thick"].upper + np.linspace(0.1, 1, 10)
    assert "Failing results: 10" in model.record(results.assign(Thick=high), log=log)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["categories", "earlier results"])
def test_a_table_without_sensors_is_learnt_from(source):
    table = wafers(200)[["Wafer", "Lot", "Time", "Tool"]]
    noise = np.random.default_rng(0).normal(0, 0.3, len(table))
    roles = {"id": "Wafer", "time": "Time", "lot": "Lot", "targets": {"CD": {}}}
    if source == "categories":
        table = table.assign(CD=45 + 3 * (table["Tool"] == "Etch A") + noise)
    else:
        table = table.drop(columns="Tool").assign(CD=45 + noise.cumsum())
        roles["delay_hours"] = 1
    model = fabnb.analyse(table[:180], **roles).evaluate()[1].refit()[0]
    errors = model.predict(table[180:])["predicted"] - table["CD"][180:].to_numpy()
    assert errors.abs().mean() < 0.5  # The noise alone gives 0.24.
