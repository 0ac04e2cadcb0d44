"""Trace summaries, against the same statistics worked out one step at a time."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from exports import counts, options, read, samples, seconds, wafers

import fabnb
from fabnb.errors import InputError
from fabnb.read import read_units
from fabnb.read.files import batches
from fabnb.read.traces import reduction
from fabnb.read.traces.engines import Spark
from fabnb.read.traces.reader import SampleReader

TABLE = wafers()
SAMPLES = samples(TABLE)
METROLOGY = TABLE[["Wafer", "Lot", "Result"]]
STEPPED = {"files": "trace*.csv", "step": "Step"}


# Every test also runs in pieces, but only those that are about pieces do so in the quick suite.
ABOUT_PIECES = pytest.mark.parametrize("pieces", ["at once", "in pieces"], indirect=True)


@pytest.fixture(autouse=True, params=["at once", pytest.param("in pieces", marks=pytest.mark.slow)])
def pieces(request, monkeypatch):
    """In pieces, each file is a task and a batch has a few units, as with millions of rows."""
    if request.param == "in pieces":
        monkeypatch.setattr(batches, "BATCH_BYTES", 2**14)
        for name, value in {"TASK_BYTES": 1, "MOST_HELD": 2**11, "END_ROWS": 4}.items():
            monkeypatch.setattr(reduction, name, value)


def traced(folder, *files, table=METROLOGY, traces=STEPPED, how=None, **changes):
    for i, frame in enumerate(files):
        frame.to_csv(folder / f"trace{i}.csv", index=False, **how or {})
    return read(folder, table, traces=traces, **changes)


def expected(frame, sensors=("Power", "Flow")):
    found = {}
    for (wafer, step), rows in frame.groupby(["Wafer", "Step"]):
        time = np.array(seconds(rows["Time"]))
        row = found.setdefault(wafer, {})
        row[f"duration @ {step}"] = np.ptp(time)
        for name in sensors:
            x = rows[name].to_numpy()
            late = x[time > (time.min() + time.max()) / 2]
            statistics = {
                "mean": x.mean(),
                "std": x.std(ddof=1),
                "min": x.min(),
                "max": x.max(),
                "trend": late.mean() - x.mean(),
                "active mean": x[x >= x.mean() - 1e-9].mean(),
            }
            row |= {f"{name} ({what}) @ {step}": value for what, value in statistics.items()}
    return pd.DataFrame(found).T


TRUTH = expected(SAMPLES)


def assert_summaries(study, truth=TRUTH):
    found = study.frame().set_axis(study.units["unit"])
    assert set(found) == set(truth)
    np.testing.assert_allclose(found.loc[truth.index, list(truth)], truth, rtol=1e-5, atol=1e-6)


@ABOUT_PIECES
def test_summaries_times_and_counts(tmp_path):
    stray = SAMPLES[:3].assign(Wafer=["", "0001", "0001"], Step=["Heat", "", "Heat"])
    stray.loc[2, "Time"] = None
    table = pd.concat([METROLOGY[2:], METROLOGY[:1].assign(Wafer="9999")])
    study, audit = traced(tmp_path, SAMPLES, stray, table=table, delay_hours=1)
    assert_summaries(study)
    assert study.layout.steps == ["Heat", "Etch"]
    assert study.units["time"].tolist() == seconds(TABLE["Time"])
    ends = SAMPLES.groupby("Wafer")["Time"].max() + pd.Timedelta(hours=1)
    assert study.units["arrival"].tolist() == seconds(ends)
    assert study.targets["Result"].isna().tolist() == [True] * 2 + [False] * 38
    assert counts(audit, "traces")["summarised"] == len(SAMPLES)
    assert counts(audit, "units") == {
        "found": 41,
        "kept: table row and trace": 38,
        "kept: trace only, so unmeasured": 2,
        "dropped: no trace": 1,
    }


def test_flat_lone_and_far_from_zero_signals(tmp_path):
    frame = SAMPLES.assign(Power=0.1, Flow=SAMPLES["Flow"] + 1e7)
    lone = frame[:1].assign(Step="Vent", Flow=np.nan)
    found = traced(tmp_path, frame, lone)[0].frame()
    assert (found[["Power (std) @ Etch", "Power (trend) @ Etch"]] == 0).all(axis=None)
    assert (found["Power (active mean) @ Etch"] == np.float32(0.1)).all()
    for column in ("Flow (std) @ Etch", "Flow (trend) @ Etch"):
        np.testing.assert_allclose(found[column], TRUTH[column], rtol=1e-5, atol=1e-6)
    known = found.filter(like="@ Vent").iloc[0].dropna()
    levels = {f"Power ({what}) @ Vent": 0.1 for what in ("mean", "min", "max", "active mean")}
    assert known.to_dict() == pytest.approx(levels | {"duration @ Vent": 0})


@pytest.mark.parametrize("unit", [1e-24, 1e-15, 1e20])
def test_summaries_do_not_depend_on_the_unit(tmp_path, unit):
    study, _ = traced(tmp_path, SAMPLES.assign(Flow=SAMPLES["Flow"] * unit))
    study.values[..., [feature.sensor == "Flow" for feature in study.layout.features]] /= unit
    assert_summaries(study)


def test_a_plateau_at_zero_is_exactly_zero(tmp_path):
    tick = SAMPLES.groupby(["Wafer", "Step"]).cumcount()
    dips = np.where(tick == 0, -SAMPLES["Power"].round(), 0)
    found = traced(tmp_path, SAMPLES.assign(Flow=dips))[0].frame()
    assert (found.filter(like="Flow (active mean)") == 0).all(axis=None)


def test_shuffled_batches_in_another_dialect(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 2**13)
    # The first batches have only dates that could be read either way.
    early = SAMPLES[:150].sample(frac=1, random_state=0)
    late = SAMPLES[150:][::-1]
    how = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y %H:%M:%S"}
    study, _ = traced(tmp_path, early, late.rename(columns=str.lower).iloc[:, ::-1], how=how)
    assert_summaries(study)
    assert study.units["time"].tolist() == seconds(TABLE["Time"])


def test_long_layout_with_limits(tmp_path):
    long = SAMPLES.assign(Noise=1).melt(["Wafer", "Time", "Step"], var_name="Name", value_name="X")
    spikes = long[:2].assign(X=[1e6, -9999], Name=["Power", "Flow"])
    layout = STEPPED | {"sensor": "Name", "value": "X"}
    rules = {"valid": {"Power": (0, 999)}, "missing": -9999, "ignore": "Noise"}
    assert_summaries(traced(tmp_path, long, spikes, traces=layout, **rules)[0])


@pytest.mark.parametrize("clock", ["dates", "elapsed", "none"])
def test_segments_when_there_is_no_step(tmp_path, clock):
    tick = SAMPLES.groupby("Wafer").cumcount()
    last = tick.groupby(SAMPLES["Wafer"]).transform("max")
    truth = expected(SAMPLES.assign(Step=np.where(2 * tick < last, "segment 1", "segment 2")))
    frame = SAMPLES.drop(columns="Step")
    frame = {"dates": frame, "elapsed": frame.assign(Time=tick), "none": frame.drop(columns="Time")}
    table = TABLE[["Wafer", "Lot", "Time", "Result"]]
    traces = {"files": "trace*.csv", "segments": 2}
    study, _ = traced(tmp_path, frame[clock], table=table, traces=traces, delay_hours=0)
    assert_summaries(study, truth)
    assert study.units["time"].tolist() == seconds(TABLE["Time"])
    if clock != "none":
        assert study.units["arrival"].tolist() == seconds(SAMPLES.groupby("Wafer")["Time"].max())


@ABOUT_PIECES
def test_sensor_sets_differ_and_roles_live_in_the_traces(tmp_path):
    odd = "Flow\"; drop table 'x' --"
    frame = SAMPLES.merge(TABLE[["Wafer", "Lot", "Tool"]]).rename(columns={"Flow": odd})
    first = frame["Wafer"] <= "0020"
    table = TABLE[["Wafer", "Result", "Temp"]].assign(Wafer=range(1, 41))  # Zeros stripped.
    study, _ = traced(
        tmp_path, frame[first].drop(columns=odd), frame[~first], table=table, domain="Tool"
    )
    assert study.layout.steps == ["unit", "Heat", "Etch"]
    assert (
        study.units[["lot", "domain"]].to_numpy().tolist() == TABLE[["Lot", "Tool"]].values.tolist()
    )
    flow = TRUTH["Flow (mean) @ Etch"].where(TRUTH.index > "0020")
    np.testing.assert_allclose(study.frame()[f"{odd} (mean) @ Etch"], flow, rtol=1e-6)
    np.testing.assert_allclose(study.frame()["Temp"], TABLE["Temp"], rtol=1e-6)


def test_a_unit_scored_alone_has_the_features_it_had_in_training(tmp_path):
    trained, _ = traced(tmp_path, SAMPLES)
    seventh = SAMPLES[SAMPLES["Wafer"] == "0007"]
    seventh = pd.concat([seventh, seventh[-1:].assign(Step="Purge", Extra=3)])
    study = read_units(options(traces=STEPPED), trained.layout, None, seventh)
    np.testing.assert_array_equal(study.values, trained.values[[6]])
    assert study.units["time"][0] == trained.units["time"][6]
    study = read_units(
        options(traces=STEPPED), trained.layout, METROLOGY[7:5:-1], seventh.drop(columns="Flow")
    )
    assert study.units["unit"].tolist() == ["0008", "0007"]
    assert study.frame().notna().sum(axis=1).tolist() == [0, 14]


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="No id of the table.*'0001'.*'W0001'"):
        traced(tmp_path, SAMPLES.assign(Wafer="W" + SAMPLES["Wafer"]))
    with pytest.raises(InputError, match="steps; the limit is 256"):
        traced(tmp_path, SAMPLES.assign(Step=range(len(SAMPLES))))
    with pytest.raises(InputError, match="trace0.csv has no column 'Step'"):
        traced(tmp_path, SAMPLES.drop(columns="Step"))


ARRANGED = {
    "by time": [SAMPLES[:205], SAMPLES[:0], SAMPLES[205:]],
    "two chambers at once": [SAMPLES.iloc[np.argsort(SAMPLES.index % 230, kind="stable")]],
    "a file for each step": [rows for _, rows in SAMPLES.groupby("Step", sort=False)],
    "shuffled": [SAMPLES.sample(frac=1, random_state=1)[i::2] for i in range(2)],
    "respelt": [SAMPLES[:305], SAMPLES[305:].assign(Step=SAMPLES["Step"].str.upper())],
}


@ABOUT_PIECES
@pytest.mark.parametrize("how", ARRANGED)
def test_it_does_not_matter_how_rows_are_spread_over_files(tmp_path, how):
    study, audit = traced(tmp_path, *ARRANGED[how])
    assert_summaries(study)
    assert counts(audit, "traces") == {"rows read": len(SAMPLES), "summarised": len(SAMPLES)}
    assert len(audit.examples) == 2 * len(SAMPLES)


@ABOUT_PIECES
def test_units_that_lie_together_are_never_written_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "no such folder"))
    for number, rows in enumerate([SAMPLES[:205], SAMPLES[205:]]):
        rows.to_parquet(tmp_path / f"trace{number}.parquet")
    assert_summaries(traced(tmp_path, traces={"files": "trace*.parquet", "step": "Step"})[0])


@pytest.fixture
def spark_sql(monkeypatch):
    """PySpark, with no Python chosen for its workers."""
    monkeypatch.setenv("PYSPARK_PYTHON", "")  # So that it is put back after the test.
    monkeypatch.delenv("PYSPARK_PYTHON")
    return pytest.importorskip("pyspark.sql", reason="the spark extra is not installed")


@pytest.fixture
def two_spark_workers(spark_sql, monkeypatch):
    """The next session starts a standalone master and two workers, each with an executor."""
    if not shutil.which("java"):
        pytest.skip("Spark needs Java")
    cluster = "--master local-cluster[2,1,1024] --conf spark.ui.enabled=false"
    settings = {
        "PYSPARK_SUBMIT_ARGS": f"{cluster} pyspark-shell",
        "PYTHONPATH": Path(fabnb.__file__).parents[1],
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_HOME": Path(spark_sql.__file__).parents[1],
        "SPARK_SCALA_VERSION": 2.13,
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",  # Starts sooner.
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    yield
    if session := spark_sql.SparkSession.getActiveSession():
        session.stop()


@pytest.mark.slow
@pytest.mark.parametrize("pieces", ["in pieces"], indirect=True)
@pytest.mark.filterwarnings("ignore:PySpark does not yet")
def test_two_spark_workers_read_the_files_with_this_python(
    tmp_path, monkeypatch, two_spark_workers
):
    monkeypatch.setattr(SampleReader, "read", None)  # In this process only.
    on_spark = STEPPED | {"engine": "spark"}
    early, _, late = ARRANGED["by time"]
    steps = [rows for _, rows in late.groupby("Step", sort=False)]
    study, audit = traced(tmp_path, early, *steps, traces=on_spark)
    assert_summaries(study)
    assert counts(audit, "traces")["summarised"] == len(SAMPLES)
    with pytest.raises(InputError, match="trace2.csv has no column 'Step'"):
        traced(tmp_path, early, late, late.drop(columns="Step"), traces=on_spark)
    assert set(Spark().map(lambda _: sys.executable, [1, 2])) == {sys.executable}


@pytest.mark.slow
@pytest.mark.parametrize("pieces", ["at once"], indirect=True)
@pytest.mark.filterwarnings("ignore:PySpark does not yet")
def test_a_python_that_the_user_chose_for_spark_stands(spark_sql, monkeypatch):
    monkeypatch.setattr(spark_sql, "SparkSession", MagicMock())
    monkeypatch.setenv("PYSPARK_PYTHON", "/cluster/bin/python")
    Spark()
    assert os.environ["PYSPARK_PYTHON"] == "/cluster/bin/python"


FIRST = SAMPLES["Wafer"] == "0001"


@pytest.mark.parametrize("clock", ["%Y-%m-%d %H:%M", "%Y-%m-%d"])
def test_row_order_settles_tied_times(tmp_path, clock):
    table = TABLE[["Wafer", "Lot", "Result"]]
    study, audit = traced(tmp_path, SAMPLES, table=table, how={"date_format": clock})
    assert study.layout.steps == ["Heat", "Etch"] and "too coarse" in audit.text()
    found = study.frame().set_axis(study.units["unit"]).filter(like="trend")
    np.testing.assert_allclose(found, TRUTH.loc[found.index, list(found)], rtol=1e-5, atol=1e-6)


def restarted(frame):
    return frame.assign(Time=frame.groupby("Wafer").cumcount())


EARLIER = SAMPLES[FIRST].assign(Power=1.0, Time=SAMPLES["Time"] - pd.Timedelta(days=9))
SET_BACK = pd.to_timedelta((FIRST & (SAMPLES.index > 1)) * 3600, unit="s")
MENDED = {
    "clock goes back": [SAMPLES.assign(Time=SAMPLES["Time"] - SET_BACK)],
    "several runs": [EARLIER, SAMPLES],
    "Traces of several": [EARLIER.assign(Time=SAMPLES["Time"] - pd.Timedelta("90s")), SAMPLES],
    "of which the last counts": [restarted(EARLIER), restarted(SAMPLES)],
    "'Haet' is read as 'Heat'": [
        SAMPLES.assign(Step=SAMPLES["Step"].mask(SAMPLES.index == 1, "Haet"))
    ],
    "3  dropped: repeated sample": [pd.concat([SAMPLES, SAMPLES[2:5]]).sort_index()],
    "dropped: repeated sample": [SAMPLES[:300], SAMPLES[200:]],
}


@pytest.mark.parametrize("note", MENDED)
def test_irregular_traces_are_mended_and_pointed_out(tmp_path, note):
    study, audit = traced(tmp_path, *MENDED[note], table=TABLE[["Wafer", "Lot", "Time", "Result"]])
    assert_summaries(study)
    assert note in audit.text()
    assert counts(audit, "traces")["summarised"] == len(SAMPLES)


@pytest.mark.parametrize(("samples", "seconds_before"), [(2, 90), (99, 16)])
def test_a_run_that_cannot_be_told_apart_is_pointed_out(tmp_path, samples, seconds_before):
    earlier = SAMPLES[FIRST][:samples]
    earlier = earlier.assign(Time=earlier["Time"] - pd.Timedelta(seconds=seconds_before))
    assert "read as one run: 1, such as '0001'" in traced(tmp_path, earlier, SAMPLES)[1].text()


def test_a_clock_that_restarts_with_each_step_loses_no_sample(tmp_path):
    frame = SAMPLES.assign(Time=SAMPLES.groupby(["Wafer", "Step"]).cumcount())
    assert counts(traced(tmp_path, frame)[1], "traces")["summarised"] == len(SAMPLES)


def test_a_rare_step_of_its_own_is_kept(tmp_path):
    extra = SAMPLES[FIRST][-2:].assign(Step="Etch 2", Time=SAMPLES["Time"] + pd.Timedelta("9s"))
    assert traced(tmp_path, SAMPLES, extra)[0].layout.steps == ["Heat", "Etch", "Etch 2"]


TICK = SAMPLES.groupby("Wafer").cumcount()
CLOCKS = {
    "milliseconds": {"Time": SAMPLES["Time"].dt.as_unit("ms").astype("int64")},
    "date and time": {"Date": SAMPLES["Time"].dt.date, "Time": SAMPLES["Time"].dt.time},
    "elapsed": {"Time": TICK.map("00:00:{:02}".format)},
    "minutes and seconds": {"Time": TICK.map("00:{:02}.0".format)},
    "with a unit": {"Time": TICK.map("{} s".format)},
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_trace_clocks(tmp_path, clock):
    table = TABLE[["Wafer", "Lot", "Time", "Result"]]
    study, _ = traced(tmp_path, SAMPLES.assign(**CLOCKS[clock]), table=table)
    assert_summaries(study)
    assert study.units["time"].tolist() == seconds(TABLE["Time"])


def test_a_closing_count_row_is_dropped(tmp_path):
    (tmp_path / "trace.csv").write_text(SAMPLES.to_csv(index=False) + "$COUNT$,460\n")
    study, audit = traced(tmp_path)
    assert_summaries(study)
    assert counts(audit, "traces")["dropped: footer or remark"] == 1


@pytest.mark.parametrize(
    ("name", "above", "pattern"),
    [
        ("{wafer}.csv", "", None),
        ("etch_{wafer}_{number}.csv", "", "etch_{Wafer}_*"),
        ("{wafer}/log.csv", "", "{Wafer}/log"),
        ("run{number}.csv", "Wafer,{wafer}\nRecipe,R1\n\n", None),
        ("run{number}.csv", "# Tool: A\n# Wafer: {wafer}\n", None),
        ("run{number}.csv", "Tool: A  Wafer: {wafer}  Slot: 3\n", None),
        ("run{number}.csv", "Lot,L1,Wafer,{wafer}\n", None),
    ],
)
def test_one_file_for_each_wafer(tmp_path, name, above, pattern):
    for number, (wafer, rows) in enumerate(SAMPLES.groupby("Wafer")):
        path = tmp_path / "logs" / name.format(wafer=wafer, number=number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(above.format(wafer=wafer) + rows.drop(columns="Wafer").to_csv(index=False))
    traces = {"files": "logs/**/*.csv", "step": "Step", "file_name": pattern}
    study, _ = traced(tmp_path, traces=traces)
    assert_summaries(study)
    new = read_units(options(traces=traces), study.layout, None, [str(path)])
    assert new.units["unit"].tolist() == ["0040"]


def test_examples_hold_the_raw_samples(tmp_path):
    examples = traced(tmp_path, SAMPLES)[1].examples
    kept = examples.query("unit == '0002' and step == 'Etch' and sensor == 'Flow'")
    written = SAMPLES.query("Wafer == '0002' and Step == 'Etch'")["Flow"]
    assert kept.sort_values("sample")["value"].tolist() == written.tolist()


def test_an_interrupt_leaves_no_regrouped_traces(tmp_path, monkeypatch):
    def interrupted(*_):
        assert list((tmp_path / "temporary").glob("*/*/*"))
        raise KeyboardInterrupt

    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(reduction, "_summarise_bucket", interrupted)
    with pytest.raises(KeyboardInterrupt):
        traced(tmp_path, *MENDED["'Haet' is read as 'Heat'"])
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("name", ["Etch1", "Ecth"])
def test_a_rare_name_in_place_of_a_usual_step_is_queried(tmp_path, name):
    frame = SAMPLES.assign(Step=SAMPLES["Step"].mask(FIRST & (SAMPLES["Step"] == "Etch"), name))
    with pytest.raises(InputError, match=f"'{name}' is in only 1 .*Is it 'Etch'"):
        traced(tmp_path, frame)
    for groups, steps in [({"Etch": [name]}, 2), ({}, 3)]:
        derive = {"Stage": {"source": "Step", "groups": groups}}
        traces = {"files": "trace*.csv", "step": "Stage"}
        assert len(traced(tmp_path, frame, derive=derive, traces=traces)[0].layout.steps) == steps


def test_traces_without_a_readable_cell_are_refused_or_pointed_out(tmp_path):
    frame = SAMPLES.melt(["Wafer", "Time", "Step"], var_name="Sensor", value_name="Value")
    traces = {"files": "trace*.csv", "step": "Step", "sensor": "Sensor", "value": "Value"}
    with pytest.raises(InputError, match="No reading in the traces is a number"):
        traced(tmp_path, frame.assign(Value="ERR"), traces=traces)
    one = frame.assign(Value=frame["Value"].astype(str).mask(frame["Wafer"] == "0002", "ERR"))
    assert "is a number: 1, such as '0002'" in traced(tmp_path, one, traces=traces)[1].text()
