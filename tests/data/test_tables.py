import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.data.dataset import Reading
from edgeopt.data.labels import encode_labels, known_places, looks_continuous
from edgeopt.data.loading import load_data
from edgeopt.errors import EdgeoptError

CLEAN = "temp,rpm,state\n-1.5,1200,idle\n2.25,950,worn\n30.0,14000,idle\n"
X = np.float32([[-1.5, 1200], [2.25, 950], [30, 14000]])
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
RANDOM = np.random.default_rng(0)
ROWS = 60


def read(tmp_path, text, target="state", **reading):
    (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_data(tmp_path / "t.csv", Reading(target, **reading))


def frame_with(**columns):
    return pd.DataFrame({**columns, "load": RANDOM.normal(size=ROWS), "state": ["a", "b"] * 30})


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("14000", '"14,000"').replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("worn\n", "worn\ntemp,rpm,state\n"),
        CLEAN + "Total,16150,\n",
        "Pump 7, by state\n\n" + CLEAN.replace(",", "\t"),
        "state,,\n" + CLEAN,
        EUROPEAN,
        EUROPEAN.replace("14000", "14.000").replace("1200", "1.200"),
        "\ufeffExport 2024;;\n;;\n" + EUROPEAN,
        "sep=;\n" + EUROPEAN,
    ],
)
def test_saved_forms_read_as_the_clean_file(tmp_path, text):
    data = read(tmp_path, text)
    np.testing.assert_array_equal(data.x_train, X, strict=True)
    assert (data.features, data.target) == (("temp", "rpm"), "state")
    assert data.y_train.tolist() == ["idle", "worn", "idle"]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=8),
    st.sampled_from([",.", "\t.", ";.", ";,", "\t,", ",,"]),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, values, marks):
    frame = pd.DataFrame({"a": [*values, 0.5], "state": 'say "x", y; z'})
    text = frame.to_csv(sep=marks[0], decimal=marks[1], index=False)
    data = read(tmp_path_factory.mktemp("csv"), text)
    np.testing.assert_array_equal(data.x_train[:, 0], np.float32(frame.a))
    assert set(data.y_train) == set(frame.state)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("950", ""), "row 5, column 'rpm': the value is missing"),
        (CLEAN.replace("950", "fast"), "row 3, column 'rpm': 'fast' is not a number"),
        (CLEAN.replace("950", "NaN"), "row 3, column 'rpm': nan is not a finite"),
        (CLEAN.replace("950", "1e50"), "row 3, column 'rpm'.*float32"),
        (CLEAN.replace("worn", "N/A"), "row 3, column 'state': the value is missing"),
        (CLEAN.replace("2.25", '"2,25"'), "row 3, column 'temp': '2,25'.*decimal mark"),
        (CLEAN.replace("2.25", "2,25"), "row 3: it has 4 cells"),
        (CLEAN.replace("950,", ""), "row 3: it has 2 cells"),
        (CLEAN.replace("worn", '"worn'), "quotes are closed"),
        ("a;state\n1,200;x\n3,400;y\n", "row 2, column 'a': '1,200' may hold a decimal mark or"),
        (CLEAN.replace("rpm", "temp"), "two columns named 'temp'"),
        (CLEAN.replace("state", "states"), "no column 'state' for --target; did you mean 'states'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,state\n1,1.5\n2,2.5\n3,x\n", "row 4, column 'state': 'x' is not a number"),
        ("temp,state\n", "no rows"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(EdgeoptError, match=message):
        read(tmp_path, text)


def test_a_file_without_a_header_keeps_its_first_row(tmp_path):
    data = read(tmp_path, CLEAN.split("\n", 1)[1], "column3")
    np.testing.assert_array_equal(data.x_train, X)
    assert "No header" in data.notes[0]


def test_a_class_named_like_a_total_is_no_footer(tmp_path):
    data = read(tmp_path, "state,a\ngood,1.5\naverage,2.5\naverage,3.5\n")
    assert data.y_train.tolist() == ["good", "average", "average"]


def test_numbered_columns_are_a_header(tmp_path):
    data = read(tmp_path, pd.DataFrame(np.eye(4)).to_csv(index=False), "3")
    assert (data.features, data.y_train.tolist()) == (("0", "1", "2"), [0, 0, 0, 1])


def test_parquet_csv_and_frames_agree(tmp_path):
    frame = frame_with(on=RANDOM.random(ROWS) > 0.5).astype({"state": "category"})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv")  # with its index
    for source in (frame, *tmp_path.iterdir()):
        data = load_data(source, Reading("State"))
        np.testing.assert_array_equal(data.x_train, np.float32(frame[["on", "load"]]))
        assert data.y_train.tolist() == frame.state.tolist()
    pair = load_data((frame[["on", "load"]], frame.state))
    assert (pair.features, pair.target) == (("on", "load"), "state")


def test_faults_in_parquet(tmp_path):
    path = tmp_path / "t.parquet"
    frame_with(a=[1.5, None] * 30).to_parquet(path)
    with pytest.raises(EdgeoptError, match="row 2, column 'a': the value is missing, as in 29"):
        load_data(path, Reading("state"))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(EdgeoptError, match="not a whole Parquet file"):
        load_data(path)


@pytest.mark.parametrize(
    ("name", "values", "verdict"),
    [
        ("n", RANDOM.permutation(ROWS) + 1, "an ID"),
        ("deviceId", RANDOM.integers(0, 5, ROWS), "an ID"),
        ("code", [f"K-{n * 7}" for n in range(ROWS)], "an ID"),
        ("when", pd.date_range("2024-01-01", periods=ROWS), "a timestamp"),
        ("at", 1.7e9 + np.arange(ROWS) * 0.25, "a timestamp"),
        ("time", np.tile(np.arange(30) / 50, 2), "a timestamp"),
        ("remarks", ["", "checked"] * 30, "no numbers"),
        ("reaction_time", RANDOM.random(ROWS), None),
        ("id", RANDOM.normal(size=ROWS), None),  # a motor's direct-axis current
        ("humidity", RANDOM.choice(10**4, ROWS, replace=False), None),
        ("level", RANDOM.integers(0, 5, ROWS), None),
        ("key", RANDOM.integers(0, 12, ROWS), None),
        ("price", np.sort(RANDOM.choice(10**5, ROWS, replace=False)), None),
        ("order no", np.arange(ROWS) ** 2, "an ID"),
        ("dose", np.linspace(0, 1, ROWS), None),
    ],
)
def test_ids_and_timestamps_are_left_out_with_a_note(tmp_path, name, values, verdict):
    frame = frame_with(**{name: values})
    for data in (read(tmp_path, frame.to_csv(index=False)), load_data(frame, Reading("state"))):
        assert (name in data.features) == (verdict is None)
        assert [name in note and verdict in note for note in data.notes] == [True] * bool(verdict)


def test_drop_keep_and_group():
    frame = frame_with(n=np.arange(ROWS), a=1.5, b=2.5, run=["x", "y", "z"] * 20)
    data = load_data(frame, Reading("state", drop=("a, B",), keep=("n",), group="run"))
    assert (data.features, data.groups[:4].tolist()) == (("n", "load"), [0, 1, 2, 0])
    with pytest.raises(EdgeoptError, match="no column 'lode' for --drop; did you mean 'load'"):
        load_data(frame, Reading("state", drop=("lode",)))
    with pytest.raises(EdgeoptError, match="no named columns, so leave out --drop"):
        load_data(X, Reading(drop=("a",)))


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
def test_the_order_in_time_comes_from_the_timestamp(form):
    order = RANDOM.permutation(ROWS)
    frame = frame_with(day=pd.date_range("2023-12-01", periods=ROWS)[order].strftime(form))
    times = load_data(frame, Reading("state", by_time=True)).times
    np.testing.assert_array_equal(times.argsort(), order.argsort())


def test_ambiguous_dates_are_refused_only_where_they_matter():
    frame = frame_with(day=["01/02/2024", "02/01/2024"] * 30)
    assert load_data(frame, Reading("state")).features == ("load",)
    with pytest.raises(EdgeoptError, match=r"column 'day'.*day or its month first"):
        load_data(frame, Reading("state", by_time=True))


def test_later_data_is_matched_by_name(tmp_path):
    later = "note,RPM,temp\nx,1200,-1.5\n,950,2.25\ny,14000,30\n"
    data = read(tmp_path, later, features=("temp", "rpm"))
    np.testing.assert_array_equal(data.x_train, X)
    assert data.y_train is None
    with pytest.raises(EdgeoptError, match="lacks columns that the model takes: load"):
        read(tmp_path, later, features=("temp", "load"))


def test_labels_with_leading_zeros_are_codes(tmp_path):
    text = "a,state\n" + "".join(
        f"{n},{code}\n" for n, code in enumerate(["01", "02", "010", "10"])
    )
    y = read(tmp_path, text).y_train
    classes = encode_labels(y, None, "t").classes
    assert classes == ("01", "010", "02", "10")
    assert known_places(classes, np.array(["010", "02"]), "t").tolist() == [1, 2]
    # After a spreadsheet has dropped the zeros, or for a model that knows them as numbers.
    assert known_places(("01", "02"), np.array([2, 1]), "t").tolist() == [1, 0]
    assert known_places((1, 2), np.array(["02", "01"]), "t").tolist() == [1, 0]
    assert looks_continuous(np.array([f"{n * n:04}" for n in range(40)]))


def test_a_long_blank_tail_of_the_header_costs_nothing_and_a_huge_one_is_refused(tmp_path):
    rows = "0.5,on\n1.5,off\n" * 2000
    assert read(tmp_path, "a,state" + "," * 200_000 + "\n" + rows).x_train.shape == (4000, 1)
    with pytest.raises(EdgeoptError, match="row 1: it has 3,000,002 cells"):
        read(tmp_path, "a,state" + "," * 3_000_000 + "\n" + rows)
    with pytest.raises(EdgeoptError, match="a line of over"):
        read(tmp_path, "," * 2**25 + "\n" + rows)
