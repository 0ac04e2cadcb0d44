"""Made-up site measurements and STDF files, with faults that can be planted."""

import struct

import numpy as np
import pandas as pd

RINGS = ((0, 1), (49, 8), (98, 16), (147, 24))  # The radius and the number of sites.


def ring(radius: float, sites: int) -> np.ndarray:
    angles = np.arange(sites) * 2 * np.pi / sites
    return radius * np.array([np.cos(angles), np.sin(angles)])


X, Y = np.hstack([ring(radius, sites) for radius, sites in RINGS]).round(1)


def tool_log(count: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Wafer": [f"W{i:04}" for i in range(count)],
            "Lot": [f"L{i // 10}" for i in range(count)],
            "Time": pd.date_range("2026-01-01", periods=count, freq="3h"),
            "Chamber": rng.choice(["A", "B"], count),
            "Power": rng.normal(500, 10, count).round(2),
            "Edge Gas": rng.normal(20, 2, count).round(2),
            "Pressure": rng.normal(5, 0.1, count).round(3),
        }
    )


def metrology(count=200, seed=0, edge=0.8, gas=0.35) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A log, and CD at 49 sites. Power moves the mean, and Edge Gas moves a raised edge."""
    rng = np.random.default_rng(seed)
    log = tool_log(count, rng)
    lot = np.arange(count) // 10
    rim = edge + gas * (log["Edge Gas"] - 20) + rng.normal(0, 0.1, count)[lot]
    cd = np.outer(rim, (np.hypot(X, Y) / 147) ** 4) + rng.normal(100, 0.15, (count, len(X)))
    cd += (0.06 * (log["Power"].to_numpy() - 500) + rng.normal(0, 0.1, count))[:, None]
    sites = pd.DataFrame({"Site": np.arange(len(X)) + 1, "X": X, "Y": Y})
    return log, log[["Wafer"]].merge(sites, how="cross").assign(CD=cd.ravel().round(3))


def record(kind: int, sub: int, form: str, *values, texts=(), tail=b"") -> bytes:
    body = struct.pack(f"<{form}", *values)
    body += b"".join(bytes([len(text)]) + text.encode() for text in texts) + tail
    return struct.pack("<HBB", len(body), kind, sub) + body


def begin(site: int) -> bytes:
    return record(5, 10, "BB", 1, site)


def result(site, number, value, name=None, limits=None, flags=0, faults=0) -> bytes:
    tail = b"" if limits is None else struct.pack("<Bbbbff", 0x0E, 3, 3, 3, *limits) + b"\1A"
    texts = () if name is None else (name, "")
    return record(15, 10, "IBBBBf", number, 1, site, flags, faults, value, texts=texts, tail=tail)


def end(site, x=-32768, y=-32768, bin=1, flags=0, part="") -> bytes:
    flags |= 8 * (bin != 1)
    return record(5, 20, "BBBHHHhhI", 1, site, flags, 0, bin, bin, x, y, 0, texts=[part])


def wafer(name: str, parts: bytes, time=1_770_000_000) -> bytes:
    closing = record(2, 20, "BBIIIIII", 1, 255, time + 600, 0, 0, 0, 0, 0, texts=[name])
    return record(2, 10, "BBI", 1, 255, time, texts=[name]) + parts + closing


def lot(name: str, body: bytes, time=1_770_000_000, code="", job="sort", retest=b" ") -> bytes:
    texts = [name, "chip", "T1", "", job, "", "", "", "", "", code]
    opening = record(1, 10, "IIBcccHc", time, time, 1, b"P", retest, b" ", 0, b" ", texts=texts)
    names = record(1, 40, "BBHIc", 255, 0, 5, 0, b"F", texts=["Leakage"])
    return record(0, 10, "BB", 2, 4) + opening + body + names + record(1, 20, "I", time + 900)


def sorted_dies(count=60, seed=0, edge=0.0, bad_site=0.0, radius=8):
    """A log, and the dies' first test on four sites. Power and lots move the yield."""
    rng = np.random.default_rng(seed)
    log = tool_log(count, rng)
    span = range(-radius, radius + 1)
    places = [(x, y, x % 2 + 2 * (y % 2)) for x in span for y in span if x * x + y * y <= radius**2]
    dies = log.merge(pd.DataFrame(places, columns=["x", "y", "site"]), how="cross")
    lots = rng.normal(0, 0.3, count)[pd.factorize(dies["Lot"])[0]]
    rim = edge * (np.hypot(dies["x"], dies["y"]) / radius) ** 4
    chance = 0.05 * np.exp(lots + 0.04 * (dies["Power"] - 500)) + rim
    causes = rng.random((3, len(dies))) < [
        chance,
        chance * 0 + 0.01,
        bad_site * (dies["site"] == 2),
    ]
    dies["bin"] = np.select(list(causes), [5, 7, 9], 1)
    dies["Idd"] = rng.normal(1 + rim + 0.002 * (dies["Power"] - 500), 0.05)
    return log, dies[["Wafer", "Lot", "Time", "x", "y", "site", "bin", "Idd"]]


def write_sort(dies: pd.DataFrame, folder) -> None:
    """A file for each lot. Bin 9 is poor contact, and passes a retest on site 0."""
    for name, of_lot in dies.groupby("Lot"):
        body = b""
        for unit, rows in of_lot.groupby("Wafer"):
            tests = pd.concat([rows, rows[rows["bin"] == 9].assign(bin=1, site=0)])
            parts = b"".join(
                begin(site) + result(site, 100, idd, "Idd") + end(site, x, y, bin)
                for x, y, site, bin, idd in tests.iloc[:, 3:].itertuples(index=False)
            )
            body += wafer(unit, parts, int(rows["Time"].iloc[0].timestamp()) + 86400)
        (folder / f"{name}.stdf").write_bytes(lot(name, body))
