"""The words of the workload: about 1 KB a turn, under a 20 KB system prompt, and an agent's tools."""

import random

MODEL = "bench-model"
INPUT_LENGTH = 200
REPLY_LENGTH = 800
REPLY_CHUNKS = 200
RESULT_LENGTH = 4500

WORDS = (
    "the a order parcel refund invoice customer address arrives late before after please check whether "
    "account payment was sent twice and we can replace it within three days of delivery when stock returns"
)


def prose(length: int, seed: object) -> str:
    """Exactly `length` characters, the same for the same seed, with no space at either end to trim."""
    words = random.Random(str(seed)).choices(WORDS.split(), k=length // 2)
    return " ".join(words)[: length - 1] + "."


def source_code(length: int, seed: object) -> str:
    """Like `prose`, with the line ends, quotes and brackets that JSON has to escape or a parser to skip."""
    words = prose(length, seed)
    lines = (f'    say("{words[at : at + 40]}", {{line: [{at}]}})\n' for at in range(0, length, 40))
    return "".join(lines)[: length - 1] + "."


SYSTEM_PROMPT = prose(20_000, "system")
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"tool_{number}",
            "description": prose(400, number),
            "parameters": {
                "type": "object",
                "properties": {
                    name: {"type": "string", "description": prose(60, name)} for name in ("path", "query")
                },
            },
        },
    }
    for number in range(25)
]
