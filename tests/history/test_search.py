import pytest

from bridge.relay.history.search import Search

EXCHANGE = {
    "request_id": "r-1",
    "conversation_id": "c-1",
    "message": "Read my Résumé before Friday",
    "answer": "Η οδός είναι κλειστή. がっこう",
    "answer_data": {"city": "Köln"},
    "files": [{"name": "Budget 2027.xlsx", "id": "f-9"}],
    "answer_files": [{"name": "notes.md"}],
}


@pytest.mark.parametrize(
    "text",
    [
        *("resume", "RE\u0301SUME\u0301", "ΟΔΟΣ", "koln", "がっこう"),
        *("friday read", "  resume   koln ", '"my resume" friday', '"city":"köln"'),
        *("budget 2027.xlsx", "notes.md", "r-1", " C-1 "),
    ],
)
def test_finds_words_in_any_order_and_place_whatever_their_case_and_accents(text):
    assert Search(text).finds(EXCHANGE)


@pytest.mark.parametrize(
    "text", ["resume monday", '"resume my"', '"friday η"', "かっこう", "f-9", "r-", '""']
)
def test_every_word_and_phrase_must_be_there(text):
    assert not Search(text).finds(EXCHANGE)


def test_more_than_sixteen_words_are_one_phrase():
    words = [f"w{number}" for number in range(17)]
    exchange = EXCHANGE | {"message": " ".join(words)}
    assert Search(" ".join(words)).finds(exchange)
    assert Search(" ".join(words[:0:-1])).finds(exchange)
    assert not Search(" ".join(words[::-1])).finds(exchange)
