import base64
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from fabnb import report


@pytest.fixture
def shown(monkeypatch):
    outputs = []
    monkeypatch.setattr(
        report.outputs, "publish_display_data", lambda *output: outputs.append(output)
    )
    with plt.rc_context():
        yield outputs


def cells(output, tag="td"):
    return [cell.text for cell in BeautifulSoup(output[0]["text/html"], "html.parser").select(tag)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.81234, 12.345678, 123.45678, 12345.6], ["0.812", "12.35", "123.5", "12,346"]),
        ([1.234e-7, -0.0, np.inf, np.nan], ["1.23e-07", "0", "inf", "–"]),
        ([1.0, 0.6667, 0.0, 0.00042], ["1.000", "0.667", "0.000", "0.00042"]),
        ([7.5, 0.468, 0.014, np.nan], ["7.50", "0.47", "0.014", "–"]),
        ([1.5662e21, 2e21], ["1.57e+21", "2e+21"]),
        ([1200.0, np.nan], ["1,200", "–"]),
        ([True, False], ["yes", "no"]),
        (["007", "<b>", None], ["007", "<b>", "–"]),
        ([pd.Timestamp("2025-03-04"), pd.NaT], ["2025\u201103\u201104", "–"]),
        ([], []),
    ],
)
def test_tables_are_rounded_for_reading(shown, values, expected):
    report.table(pd.DataFrame({"value": values}), "values")
    assert cells(shown[0]) == expected


def test_a_table_can_show_its_index_under_two_header_rows(shown):
    frame = pd.DataFrame({"lot": ["A", "A"], "x": [1, 3]}).groupby("lot").agg(["min", "max"])
    report.table(frame, "range", index=True)
    assert cells(shown[0], "th, td") == ["lot", "x min", "x max", "A", "1", "3"]


def test_a_long_table_is_folded_whole_and_a_blank_column_is_left_out(shown):
    report.table(pd.DataFrame({"note": "", "value": range(21)}), "<values>")
    assert cells(shown[0], "summary, th") == ["Table: <values> (21 rows)", "value"]
    assert cells(shown[0]) == list(map(str, range(21)))


def test_downloads_keep_every_digit_and_run_no_formula(shown):
    report.table(pd.DataFrame({"=name": ["@cmd"], "value": [-0.123456789]}), "values")
    assert shown[0][1]["fabnb"]["csv"] == "'=name,value\n'@cmd,-0.123456789\n"


def test_any_column_name_draws_quietly_and_repeatably(shown):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        report.style.setup()
        for _ in range(2):
            figure, axes = plt.subplots()
            axes.set_xlabel(r"温度 $\notmaths$")
            report.show(figure, "A finding")
    first, second = (data["image/png"] for data, _ in shown if "image/png" in data)
    assert first == second and base64.b64decode(first).startswith(b"\x89PNG")
    assert not plt.fignum_exists(figure.number)


def test_log_axes_have_plain_labels(shown):
    report.style.setup()
    figure, axes = plt.subplots()
    axes.semilogy([1, 1000])
    report.show(figure, "A finding")
    assert {"1", "10", "1000"} <= {label.get_text() for label in axes.get_yticklabels()}
