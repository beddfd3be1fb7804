def test_finds_the_lowest_point(example, capsys):
    example("parabola").main()
    assert capsys.readouterr().out == "x = 1.5000, y = 1.7500\n"
