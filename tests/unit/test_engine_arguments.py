"""Arguments that llama.cpp would crash on are refused before anything is started."""

import pytest

from tritforge.cli.main import main


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -- -b 0", "argument -b/--batch-size after --: expected a whole number from 1 to"),
        ("run -- -b 8 --batch_size x", "found 'x'"),
        ("run -- -np 0", "from 1 to 256"),
        ("run -- -np -1", "from 1 to 256"),
        ("run -- -t 99999", "to 512"),
        ("serve -- -tb 9999", "to 512"),
        ("run -- --mirostat 7", "from 0 to 2"),
        ("run -- --temp nan", "found 'nan'"),
        ("run -- -gan 0", "from 1 to"),
        ("run -- -gan 3", "a divisor of -gaw, which is 512"),
        ("serve -- -b 2", "at least --parallel, which is 4"),
        ("serve -- --api-prefix x", "expected a path such as /llama, found 'x'"),
        ("run -p caf\udce9", "expected UTF-8 text"),
    ],
)
def test_it_gets_one_line(capsys, line, message):
    command, *words = line.split()
    with pytest.raises(SystemExit, match="2"):
        main([command, "-m", "nowhere.gguf", *words])
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said
