from app.services.titles.text import choose_title, title_in
from app.values.messages import Role
from app.values.sessions import TranscriptMessage

ANSWERS = {
    "A bent spade": "A bent spade",
    '  "A bent spade."\n\nI hope that helps!': "A bent spade",
    "Sure! Here is a title:\n\n**A bent spade**": "A bent spade",
    "**Title:** A bent spade": "A bent spade",
    "**Title**: \u201cA bent spade\u201d": "A bent spade",
    "<title>A bent spade</title>": "A bent spade",
    "# Title: A  bent\tspade": "A bent spade",
    "Title:\n- A bent spade": "A bent spade",
    '```json\n{\n  "title": "A bent spade"\n}\n```': "A bent spade",
    '{"title": "A bent spade"}': "A bent spade",
    "<think>\nThe user has a spade.\n</think>\n\nA bent spade": "A bent spade",
    "A \u202ebent\x00 spade\ud800": "A bent spade",
    "「曲がったシャベル」。": "曲がったシャベル",
    "بیل\u200cخم": "بیل\u200cخم",
    '"Dune" or "Emma"': '"Dune" or "Emma"',
    "C# or .NET?": "C# or .NET?",
    "<img src=x> in a page": "<img src=x> in a page",
    "spade " * 100_000: " ".join(["spade"] * 13) + "…",
    "鋤" * 100: "鋤" * 79 + "…",
    "": None,
    '""\n---\n.': None,
    "<think>The user has a spade, so": None,
    "<turn_context>\nplan: gold\n</turn_context>": None,
}


def test_whatever_the_model_writes_becomes_one_short_line_or_nothing():
    assert [title_in(answer) for answer in ANSWERS] == list(ANSWERS.values())


def test_a_title_that_repeats_what_the_chat_does_not_show_gives_way_to_the_users_words():
    context = {"plan": "gold", "lang": "en", "item": "spade", "note": "has asked for nine refunds this year"}
    messages = [
        TranscriptMessage(Role.USER, "My spade is bent.\nWhat now?", context=context),
        TranscriptMessage(Role.SYSTEM, "Offer a voucher before any refund."),
        TranscriptMessage(Role.ASSISTANT, "Send it back within thirty days."),
    ]
    prompt = "Returns of bent tools: send it back within thirty days, and never name our margin.\nCode X9."
    kept = ("A bent spade", "Returns of bent spades", "Send it back within thirty days")
    refused = (
        *("", "Gold customer", "lang: en", "current_time: Monday", "Asked for nine refunds"),
        *("Never name our margin", "Code X9", "Offer a voucher before", "Suggest a short title"),
    )
    assert tuple(choose_title(answer, messages, prompt) for answer in kept) == kept
    assert {choose_title(answer, messages, prompt) for answer in refused} == {"My spade is bent"}
