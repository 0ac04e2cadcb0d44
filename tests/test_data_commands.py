"""`init`, `add`, `check` and `fetch`, run as a user runs them."""

import dataclasses
import hashlib
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import threading
import zipfile
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exports import public_data, samples, wafers
from typer.testing import CliRunner

from fabnb._project.cli import app
from fabnb._project.public import DATA_SETS
from fabnb.config.params import read_params
from fabnb.errors import InputError
from fabnb.evaluation.screening import screen
from fabnb.read import read_study
from fabnb.study.splits import split

ROOT = Path(__file__).parents[1]
PARAMS = """\
# Mine.
seed: 3  # Lucky.
run: [old]

# The studies.
studies:
  old:
    data:
      files: old.csv  # Keep me.
      targets:
        Y: {}
"""
ADD = "add etch 'my exports/table.csv' --target Result --id Wafer --time Time --lot Lot"


def fabnb(line: str) -> str:
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).output


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "params.yaml").write_text(PARAMS)
    (tmp_path / "my exports").mkdir()
    table = wafers(120)
    table["Bin"], table["Flag"] = np.where(table["Result"] == "Fail", 7, 1), table.index % 2
    table.to_csv(tmp_path / "my exports/table.csv", index=False, date_format="%d/%m/%Y %H:%M")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_add_keeps_comments_and_reports_leaks(project, monkeypatch):
    printed = fabnb(f"{ADD} --fail Fail")
    assert "left out: Bin" in printed
    assert printed.startswith(fabnb("check etch").strip())
    params = read_params(project)
    assert params.run == ["old", "etch"]
    assert "day first" in printed
    monkeypatch.chdir("my exports")
    assert "left out" not in fabnb(
        ADD.replace("my exports/", "") + " --fail Fail --keep Bin --only"
    )
    params, written = read_params(project), (project / "params.yaml").read_text()
    assert params.run == ["etch"]
    assert params.studies["etch"].data.files == ["my exports/table.csv"]
    assert re.findall("#.*", written) == re.findall("#.*", PARAMS)
    assert "[" not in written


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (ADD, r"--fail.*'Pass' \(90\), 'Fail' \(30\)"),
        (ADD.replace("Result", "Flag"), "only 0 and 1.*--fail"),
        (f"{ADD} --fail Fail --upper 3", "not both"),
        (f"{ADD} --fail Fail --step Step", "need --traces"),
        (ADD.replace("etch", "'a;b'") + " --fail Fail", "a;b"),
        (ADD.replace("table", "lost") + " --fail Fail", "No file matches"),
        ("check nothing", "It has: old"),
        ("fetch secom --from 'my exports'", "no file was found"),
    ],
)
def test_a_failed_command_leaves_params_alone(project, line, message):
    with pytest.raises(InputError, match=message):
        fabnb(line)
    assert (project / "params.yaml").read_text() == PARAMS


def test_the_walk_through_adds_its_studies(project):
    page = (ROOT / "docs/your-data.md").read_text(encoding="utf-8")
    table = wafers(120).assign(Thickness=np.random.default_rng(0).normal(100, 2, 120))
    (project / "data/traces").mkdir(parents=True)
    table.drop(columns="Thickness").to_csv("data/wafers.csv", index=False)
    table[["Wafer", "Lot", "Thickness"]].to_csv("data/metrology.csv", index=False)
    samples(table).to_csv("data/traces/march.csv", index=False)
    for line in re.findall(r"^fabnb ((?:add|check) .*)", page, re.MULTILINE):
        assert "rows read" in fabnb(line)
    assert set(read_params(project).studies) == {"old", "etch", "film", "line"}


def test_init_makes_a_project_that_commits_no_data(tmp_path):
    folder = tmp_path / "my project"
    fabnb(f"init '{folder}'")
    secret = ["a.csv", "notebooks/b.XLSX", "book/pages/c.dat", "data/d.md", "results/s/e/f.ipynb"]
    for name in [*secret, "results/s/metrics.json", "results/s/findings.json"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    git = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    visible = set(subprocess.check_output(git, cwd=folder, text=True).splitlines())
    own = {p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()}
    own = {name for name in own if not name.startswith((".git/", ".dvc/tmp/"))}
    assert own - visible == set(secret)
    assert {"dvc.yaml", "params.yaml", "notebooks/prepare.ipynb", "book/_config.yml"} <= visible
    assert (folder / ".dvc/config").read_text().count("= false") == 2
    with pytest.raises(InputError, match="already has"):
        fabnb(f"init '{folder}'")


def test_fetch_downloads_and_verifies(project, monkeypatch):
    files = {"secom.data": b"1.5 NaN\n", "secom_labels.data": b'1 "03/04/2008 11:55:00"\n'}
    sums = "".join(f"{hashlib.sha256(c).hexdigest()}  {name}\n" for name, c in files.items())
    for archive, ending in (("good", b"\n"), ("windows", b"\r\n"), ("bad", b" \n")):
        with zipfile.ZipFile(project / f"{archive}.zip", "w") as packed:
            for name, content in files.items():
                packed.writestr(f"deep/{name}", content.replace(b"\n", ending))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def fetch(archive):
        url = f"http://127.0.0.1:{server.server_port}/{archive}.zip"
        digest = hashlib.sha256(sums.encode()).hexdigest()
        served = dataclasses.replace(DATA_SETS["secom"], url=url, digest=digest)
        monkeypatch.setitem(DATA_SETS, "secom", served)
        fabnb("fetch secom")

    try:
        for archive, message in (("bad", "checksum"), ("gone", "could not be downloaded")):
            with pytest.raises(InputError, match=message):
                fetch(archive)
        assert not (project / "data").exists()
        fetch("good")
        fetch("windows")
    finally:
        server.shutdown()
        server.server_close()
    row = (project / "data/secom/secom.csv").read_text().splitlines()[1]
    assert row == "1,2008-04-03 11:55:00,fail,1.5,NaN"
    assert read_params(project).run == ["old", "secom"]


@pytest.mark.parametrize(("name", "fitted", "tested"), [("secom", 940, 627), ("cmp", 1695, 1130)])
@pytest.mark.slow
def test_public_studies_have_their_published_sizes(project, name, fitted, tested):
    fabnb(f"fetch {name} --from {shlex.quote(str(public_data()))}")
    settings = read_params(project).studies[name]
    study, audit = read_study(settings.data, project)
    study, intake = screen(split(study, settings.split, 0), settings.data, audit)
    test, measured = study.units["split"] == "test", study.targets.iloc[:, 0].notna()
    assert ((measured & ~test).sum(), (measured & test).sum()) == (fitted, tested)
    assert intake.left_out == []
    if name == "secom":
        assert study.units["unit"][test].astype(int).min() == 941
        assert study.targets["result"][test].sum() == 28
    else:
        assert set(study.units["domain"]) == {"1-3/A", "4-6/A", "4-6/B"}
        assert study.values.shape == (2829, 3, 19 * 6 + 1)


def rewrite(table: pd.DataFrame) -> None:
    table.to_csv("my exports/table.csv", index=False)


def test_check_writes_the_study_as_read(project):
    fabnb(f"{ADD} --fail Fail")
    fabnb("check etch -o read/etch.parquet")
    found, table = pd.read_parquet("read/etch.parquet"), wafers(120)
    assert found["unit"].tolist() == table["Wafer"].tolist()
    assert found["time"].tolist() == table["Time"].tolist()
    assert found["Result"].tolist() == (table["Result"] == "Fail").tolist()
    np.testing.assert_allclose(found[["Temp", "Bias"]], table[["Temp", "Bias"]], rtol=1e-6)
    with pytest.raises(InputError, match="one of the study's files"):
        fabnb("check etch -o 'my exports/table.csv'")


def test_limits_are_for_one_target_each(project):
    several = f"{ADD} --target Temp --target Bias"
    with pytest.raises(InputError, match='--upper "Temp='):
        fabnb(f"{several} --upper 5")
    fabnb(f"{several} --fail Fail --lower Temp=700 --upper temp=1700 --lower Bias=-5")
    targets = read_params(project).studies["etch"].data.targets
    assert {name: (t.fail, t.lower, t.upper) for name, t in targets.items()} == {
        "Result": (["Fail"], None, None),
        "Temp": ([], 700, 1700),
        "Bias": ([], -5, None),
    }


def test_add_again_keeps_what_was_written_by_hand(project):
    fabnb(f"{ADD} --fail Fail --ignore Flag")
    params = project / "params.yaml"
    params.write_text(params.read_text() + "      valid:\n        Temp: [0, 1700]  # Melts.\n")
    printed = fabnb(f"{ADD} --fail Fail")
    assert "outside `valid`" in printed and "repeat them: `ignore`" in printed
    assert "Temp: [0, 1700]  # Melts." in params.read_text()


def test_what_the_build_would_find_is_said_at_once(project):
    table = wafers(60).assign(Depth=np.random.default_rng(0).normal(100, 2, 60))
    table["Lot"] = "L" + (table.index // 15).astype(str)
    table.loc[30:, "Result"] = "Pass"
    table.loc[3, "Depth"] = 1040.58
    rewrite(table)
    printed = fabnb(f"{ADD} --fail Fail --target Depth --upper Depth=105")
    assert "set aside as far from all others: 0004 (1040.58)" in printed
    assert "Too few lots of 'Result'" in printed and "Too few failures of 'Result'" in printed


def test_a_domain_that_starts_late_can_be_the_new_one(project):
    rewrite(
        wafers(120).assign(Fab=np.where((np.arange(120) > 35) & (np.arange(120) % 2), "B", "A"))
    )
    with pytest.raises(InputError, match="'C'"):
        fabnb(f"{ADD} --fail Fail --domain Fab --new C")
    fabnb(f"{ADD} --fail Fail --domain Fab --new B")
    assert "new:\n      - B" in (project / "params.yaml").read_text()


def test_add_sets_a_split_that_works(project):
    table = wafers(120)
    table.loc[:95, "Result"] = "Pass"
    rewrite(table)
    assert "Set `split.test_share: 0.1`" in fabnb(f"{ADD} --fail Fail")
    assert "rows read" in fabnb("check etch")


def test_any_name_prints_to_redirected_windows_output(project):
    rewrite(wafers(120).rename(columns={"Temp": "ΔP"}))
    command = [sys.executable, "-m", "fabnb", *shlex.split(f"{ADD} --fail Fail")]
    western = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT)}
    assert rb"\u0394P" in subprocess.check_output(command, env=western)


@pytest.mark.slow
def test_a_database_is_imported_and_its_address_stays_out_of_git(tmp_path, monkeypatch):
    fabnb(f"init '{tmp_path}'")
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("fab.db")) as database:
        wafers(120).to_sql("wafers", database, index=False)
    page = (ROOT / "docs/your-data.md").read_text(encoding="utf-8")
    commands = page[page.index("## A database") :].split("```sh")[1].split("```")[0]
    for program, *arguments in map(shlex.split, commands.strip().splitlines()):
        if program == "fabnb":
            assert re.search("120  became a unit", fabnb(shlex.join(arguments)))
        else:
            subprocess.run([sys.executable, "-m", program, *arguments], check=True)
    git = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    visible = subprocess.check_output(git, text=True).splitlines()
    assert [name for name in visible if name.startswith("data/")] == ["data/wafers.csv.dvc"]
    assert not any(b"sqlite:///" in Path(name).read_bytes() for name in visible)


def test_the_bosch_study_keeps_its_sites_from_either_form_of_its_traces(project):
    source, copy = public_data() / "bosch_etch", project / "download"
    with pytest.raises(InputError, match="zenodo.*--from"):
        fabnb("fetch bosch_etch")
    fabnb(f"fetch bosch_etch --from '{source}'")
    assert re.search(r"7,744  merged: a further site", fabnb("check bosch_etch"))
    copy.mkdir()
    shutil.copy(source / "Si_Oxide_etch_89_points.csv", copy)
    samples = pd.read_parquet(source / "traces.parquet")
    for (lot, wafer), rows in samples.groupby(["lot_number", "wafer_number"]):
        signals = rows.iloc[:, :5].to_numpy("<f4").tobytes()
        (copy / f"w_L{lot:02}_W{wafer:02}.bin").write_bytes(bytes(24) + signals)
    assert "Verified" in fabnb(f"fetch bosch_etch --from '{copy}'")


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("advice: {adjustable: {Bin: [0, 9]}}", "adjustable` names 'Bin'"),
        ("advice: {adjustable: {Temp: [0, 9]}}", "adjustable` names 'Temp'"),
        ("domains: {source_model: lost}", "source_model` names lost"),
    ],
)
def test_check_finds_what_would_stop_a_build(project, section, message):
    fabnb(f"{ADD} --fail Fail")
    params = Path("params.yaml")
    params.write_text(params.read_text().replace("  etch:\n", f"  etch:\n    {section}\n"))
    with pytest.raises(InputError, match=message):
        fabnb("check etch")
