import tune_order


def test_search_matches_a_grid_four_times_as_large(tmp_path):
    grid, search = tune_order.main(["--quick", f"--output={tmp_path}"])
    assert search["runs"] <= grid["runs"] / 4
    assert search["validation loss"] < 1.1 * grid["validation loss"]
    assert (tmp_path / "map.png").exists()
