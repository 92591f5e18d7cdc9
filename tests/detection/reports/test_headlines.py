import pytest

from detaug.detection.evaluation.statistics import Gain
from detaug.detection.reports.headlines import data_title
from detaug.detection.reports.plots import Line, gain_plot, line_plot


@pytest.mark.parametrize(
    ("given", "title"),
    [
        ("birds", "birds"),
        ("birds/data", "birds/data"),
        ("birds/Dataset/annotations/all.json", "birds/Dataset/annotations"),
        ("birds/data.yaml", "birds"),
    ],
)
def test_a_title_reaches_up_to_a_name_that_says_something(tmp_path, given, title):
    (path := tmp_path / given).parent.mkdir(parents=True, exist_ok=True)
    path.touch() if path.suffix else path.mkdir()
    assert data_title(path) == title


def test_no_chart_holds_a_single_dot():
    gain = Gain(0.01, (0.0, 0.02))
    assert not gain_plot({"a": gain}, "gain") and gain_plot({"a": gain, "b": gain}, "gain")
    assert not line_plot({"": {"a": Line([1], [2]), "b": Line([1], [3])}}, "x", "y")
    assert line_plot({"": {"a": Line([1, 2], [2, 3])}}, "x", "y")
