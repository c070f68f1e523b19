"""A small synthetic corpus: letters about a flat, put together at random from model-written sentences.

Most of a letter is everyday news. A few sentences, anywhere in it, say what the writer wants.

python examples/sample_corpus.py letters.csv
"""

import csv
import random
import sys

REQUESTS = {
    "repair": [
        "The boiler has stopped working and we have had no hot water since {day}.",
        "Water is dripping through the ceiling of the {room}.",
        "Please send a plumber to mend the burst pipe.",
        "The window in the {room} is cracked and will not shut.",
        "Black mould is spreading over the wall of the {room}.",
        "An electrician needs to look at the faulty wiring.",
        "The lock on the front door broke on {day}.",
    ],
    "notice": [
        "We have decided to move out at the end of {month}.",
        "Please take this letter as formal notice to end the tenancy.",
        "I will hand back the keys on {day}.",
        "We have bought a house and will leave in {month}.",
        "We do not wish to renew the lease.",
        "The removal van is booked for {day}.",
        "You are welcome to show new tenants around before we go.",
    ],
    "payment": [
        "The rent for {month} was taken from my account twice.",
        "I cannot afford the increase that you have proposed.",
        "Please refund the amount that we overpaid.",
        "The invoice includes a fee that we never agreed to.",
        "Could we pay the arrears in three instalments?",
        "My bank transfer will be late because my salary was delayed.",
        "The service charge has nearly doubled since {month}.",
    ],
}
NEUTRAL_SENTENCES = [
    "I hope that you and your family are keeping well.",
    "My {relative} came to visit us on {day}, and we walked along the river.",
    "The weather has been {weather} for most of {month}.",
    "A new {shop} has opened at the corner of the street.",
    "The neighbours held a small party in the garden on {day}.",
    "We often sit in the {room} and listen to the radio.",
    "My {relative} has started to learn the piano.",
    "The bus into town now runs every ten minutes.",
    "Thank you for the card that you sent in {month}.",
    "The children like their school, which is close to the {shop}.",
    "It was so {weather} on {day} that we stayed in and read.",
    "I met your {relative} outside the {shop} last week.",
    "The roses by the gate have done well this year.",
    "Our cat spends most afternoons asleep in the {room}.",
]
SLOT_VALUES = {
    "day": ["Monday", "Tuesday", "Thursday", "Friday", "Saturday"],
    "month": ["January", "March", "June", "September", "November"],
    "room": ["kitchen", "hall", "bedroom", "sitting room"],
    "relative": ["sister", "uncle", "cousin", "daughter"],
    "weather": ["mild", "windy", "grey", "warm"],
    "shop": ["bakery", "library", "florist", "bookshop"],
}


def generate_letter(rng: random.Random, label: str, sentence_count: int) -> str:
    request_count = max(2, sentence_count // 8)
    templates = rng.choices(REQUESTS[label], k=request_count) + rng.choices(
        NEUTRAL_SENTENCES, k=sentence_count - request_count
    )
    rng.shuffle(templates)
    sentences = [each.format(**{slot: rng.choice(words) for slot, words in SLOT_VALUES.items()}) for each in templates]
    return "\n\n".join(" ".join(sentences[start : start + 5]) for start in range(0, sentence_count, 5))


def generate_letters(letter_count: int, seed: int) -> dict[str, list[str]]:
    rng = random.Random(seed)
    labels = [list(REQUESTS)[index % len(REQUESTS)] for index in range(letter_count)]
    return {"text": [generate_letter(rng, label, rng.randint(8, 24)) for label in labels], "label": labels}


if __name__ == "__main__":
    columns = generate_letters(180, seed=0)
    with open(sys.argv[1], "x", newline="", encoding="utf-8") as file:  # noqa: PTH123
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
