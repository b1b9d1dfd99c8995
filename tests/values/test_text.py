import pytest

from app.values.text import NotText, UnclearEncoding, decode

PROSE = (
    "Answer briefly, and say so if you do not know. Offer a refund only for an order that has not shipped. "
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["", "é", "€3", "25 °C", "中", "BMW", "MZ", "x\fy", "+AGE-", "~{ab~}"])
def test_unicode_is_read_rightly_however_short(text, encoding):
    assert decode(text.encode(encoding)).text == text


@pytest.mark.parametrize("ending", ["It costs £5.", "A café.", "Be naïve.", "Say “no”.", "½ price", "§ 12"])
def test_english_in_windows_1252_is_read_rightly(ending):
    text = PROSE * 3 + ending
    assert decode(text.encode("cp1252")).text == text


def test_a_code_page_that_the_text_does_not_show_has_to_be_named():
    data = "Łódź".encode("cp1250")
    with pytest.raises(UnclearEncoding):
        decode(data)
    assert decode(data, "windows-1250").text == "Łódź"


@pytest.mark.parametrize(("data", "charset"), [(bytes(range(256)), None), (b"a", "punycode"), (b"a", "none")])
def test_what_is_no_text_or_no_charset_is_refused(data, charset):
    with pytest.raises(NotText):
        decode(data, charset)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PROSE * 40 + "It costs £5.", "cp1252"),
        ("Tu es l'assistant d'un café à Paris. Réponds toujours en français, de façon brève. ", "cp850"),
        ("Dziękuję za zamówienie. Przesyłka zostanie wysłana w przyszłym tygodniu. ", "cp852"),
        ("Ты вежливый помощник интернет-магазина. Отвечай кратко и по делу. ", "cp866"),
    ],
)
def test_the_code_pages_of_dos_are_told_from_windows_1252(text, encoding):
    assert decode((text * 5).encode(encoding)).text == text * 5
