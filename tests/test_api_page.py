import tensorcraft as tc
from docs import make_api


def test_the_api_page_is_current():
    page = make_api.PAGE.read_text(encoding="utf-8")
    assert page == make_api.render(), "run python docs/make_api.py"


def test_a_new_export_needs_no_topic(monkeypatch):
    def novelty(x):
        """Is new."""

    monkeypatch.setattr(tc, "novelty", novelty, raising=False)
    monkeypatch.setattr(tc, "__all__", [*tc.__all__, "novelty"])
    last_topic = make_api.render().rpartition("\n## ")[2]
    assert last_topic.startswith("Other names")
    assert "novelty(x)" in last_topic


def test_methods_and_properties_are_listed():
    page = make_api.render()
    for use in "`kernel(grid, ", "`kernel.with_values(", "`Tensor.from_numpy(", "`matrix.nnz`":
        assert use in page
