import pytest


@pytest.mark.slow
def test_solves_the_equation(example, capsys):
    example("pinn").main()
    assert float(capsys.readouterr().out.removeprefix("largest error:")) < 0.01
