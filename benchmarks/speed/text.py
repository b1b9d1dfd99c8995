"""The words of the workload: about 1 KB a turn, under a 20 KB system prompt."""

import random

MODEL = "bench-model"
INPUT_LENGTH = 200
REPLY_LENGTH = 800
REPLY_CHUNKS = 200

WORDS = (
    "the a order parcel refund invoice customer address arrives late before after please check whether "
    "account payment was sent twice and we can replace it within three days of delivery when stock returns"
)


def prose(length: int, seed: object) -> str:
    """Exactly `length` characters, the same for the same seed, with no space at either end to trim."""
    words = random.Random(str(seed)).choices(WORDS.split(), k=length // 2)
    return " ".join(words)[: length - 1] + "."


SYSTEM_PROMPT = prose(20_000, "system")
