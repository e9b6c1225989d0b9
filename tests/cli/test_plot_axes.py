import pytest

from sopd_cli.analysis.plots.canvas import coordinates


@pytest.mark.parametrize("wavelengths", [range(300, 320), range(320, 300, -1)])
def test_wavelengths_with_decimal_commas_make_an_axis_either_way(wavelengths):
    labels = [f"{nm},5" for nm in wavelengths]
    assert coordinates(labels).tolist() == [nm + 0.5 for nm in wavelengths]
