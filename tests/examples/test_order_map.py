import statistics

import pytest

import order_map
import tune_order


def test_search_matches_a_grid_four_times_as_large(tmp_path):
    grid, *searches = order_map.main(["--quick", "--searches=5", f"--output={tmp_path}"])
    assert max(search["runs"] for search in searches) <= grid["runs"] / 4
    losses = [search["validation loss"] for search in searches]
    assert statistics.median(losses) < 1.03 * grid["validation loss"]
    assert (tmp_path / "map.png").exists()
    assert tune_order.main(["--quick", f"--output={tmp_path}"]).fun == pytest.approx(losses[0])
