"""What cannot work in a user's suite is refused in one line that says what to write."""

import pytest

from tconform import cli

HEAD = "import pytest\nfrom hypothesis import *\nfrom hypothesis import strategies as st\n"
HEAD += "from tconform.testing import *\n"
PLAIN = "@given(case=plain_passes())\ndef test_it(subject, case): ..."


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("", "test_..."),
        (PLAIN, "@each(family=...)"),
        (f"@each()\n{PLAIN}", "@each(family=...)"),
        (f"@each(family=[])\n{PLAIN}", "give each parameter a value"),
        (f"@each(family=['opt', 'opt'])\n{PLAIN}", "distinct values"),
        (f"@each(family='opt')\n@pytest.mark.skip\n{PLAIN}", "pytest.skip()"),
        (f"@each(family='opt')\n@example(other=1)\n{PLAIN}", "same names"),
        ("@each()\ndef test_it(subject, tmp_path): ...", "no fixtures"),
        ("@each()\n@given(n=st.integers().filter(lambda _: 0))\ndef test_it(n): ...", "loosen"),
        ("from transformers import DynamicCache", "subject.transformers"),
        ("class TestIt: ...", "plain functions"),
        ("def test_it():\n    with pytest.raises(ValueError): ...", "may_refuse"),
        ("def test_it():\n    torch.testing.assert_close(1, 1)", "assert_conforms"),
        ("x = 1 / 0", "test_mine.py:5: ZeroDivisionError"),
        ("def (", "SyntaxError"),
    ],
)
def test_refusals(tmp_path, capsys, source, advice):
    (tmp_path / "test_mine.py").write_text(HEAD + source)
    assert cli.main(["checks", "--suite", str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert advice in line
