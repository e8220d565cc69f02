""".env gains two variables and loses nothing."""

import io

import pytest
from dotenv import dotenv_values

from bridge.installer import InstallError
from bridge.installer.envfile import with_variables


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "TOKEN=new\n"),
        ("# mine\n\nA = 'x'  # why\n\n", "# mine\n\nA = 'x'  # why\n\nTOKEN=new\n"),
        ("A=1", "A=1\nTOKEN=new\n"),
        ("A=1\r\n", "A=1\r\nTOKEN=new\r\n"),
        ("TOKEN=old\r\nA=1\r\n", "TOKEN=new\r\nA=1\r\n"),
        ("\n  export TOKEN = 'o # d'  # ours\nA=1\n", "\n  export TOKEN = new  # ours\nA=1\n"),
        ("TOKEN=o#d # ours\n", "TOKEN=new # ours\n"),
        ("TOKEN= # fill in\n", "TOKEN=new # fill in\n"),
        ('TOKEN="new"\n', 'TOKEN="new"\n'),
        ("TOKEN\n", "TOKEN=new\n"),
        ("TOKEN=a\nTOKEN=b", "TOKEN=new\nTOKEN=new"),
        ("# TOKEN=old\nMY_TOKEN=x\n", "# TOKEN=old\nMY_TOKEN=x\nTOKEN=new\n"),
        ('KEY="a\nTOKEN=inside\n"\n', 'KEY="a\nTOKEN=inside\n"\nTOKEN=new\n'),
        ("not a variable\n", "not a variable\nTOKEN=new\n"),
        ("\ufeffA=1\n", "\ufeffA=1\nTOKEN=new\n"),
        ("\ufeffTOKEN=old\n", "TOKEN=new\n"),
    ],
)
def test_only_the_value_changes_and_only_once(before, after):
    assert with_variables(before, {"TOKEN": "new"}) == after
    assert with_variables(after, {"TOKEN": "new"}) == after


@pytest.mark.parametrize("token", ["a b", "a #b", "it's", 'say "hi"', "back\\slash\\n", "$HOME", "a=b=="])
def test_any_token_reads_back_as_it_was_given(token):
    text = with_variables("TOKEN=old\nA='1'\n", {"TOKEN": token})
    assert dotenv_values(stream=io.StringIO(text)) == {"TOKEN": token, "A": "1"}


@pytest.mark.parametrize(
    ("text", "token", "reason"),
    [
        ("", "a${HOME}", "its value holds"),
        ("A='open\n", "a b", "unclosed quote"),
        ("A\0=\0", "a", "not UTF-8"),
    ],
)
def test_what_hermes_would_misread_is_refused(text, token, reason):
    with pytest.raises(InstallError, match=reason):
        with_variables(text, {"TOKEN": token})
