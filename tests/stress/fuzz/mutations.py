"""Small random changes to valid input, which reach deeper than random input would."""

ODD_TEXTS = (
    *("", " ", "0", "-1", "1e999", "9" * 5000, "1e-999999999", "100%", "-5%", "*", ".", "..", "/", "a/b/c", "~2", "-"),
    *("\0", "\n", "é", "٣", "²", "\U0001f600", "a" * 300, "::", "1.2.3.4/99", "0001-01-01T00:00:00Z"),
    *(
        "9999-12-31T23:59:59Z",
        "9999-12-31T23:59:59-23:59",
        "{",
        "[",
        "(",
        "'",
        '"',
        "\\",
        "$patch",
        "delete",
        "replace",
    ),
)
ODD_VALUES = (
    *ODD_TEXTS,
    *(None, True, False, 0, 1, -1, 0.5, 1e300, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, -(2**63), 2**64),
    *([], {}, [None], [{}], [[]], [""], {"": None}, {"": ""}, {"$patch": "delete"}, [{"$patch": "replace"}]),
)


def mutated_bytes(random, corpus):
    data = bytearray(random.choice(corpus))
    for _ in range(random.choice((1, 1, 2, 3, 8))):
        start = random.randint(0, len(data))
        end, other = start + random.choice((0, 1, 1, 2, 4, 16)), random.choice(corpus)
        borrowed = other[random.randint(0, len(other)) :][: random.randint(1, 12)]
        replacements = (b"", random.randbytes(1), borrowed, borrowed, random.choice(ODD_TEXTS).encode())
        is_repeated = random.random() < 0.02
        data[start:end] = borrowed * random.choice((30, 1200)) if is_repeated else random.choice(replacements)
    return bytes(data)


def mutated_text(random, corpus):
    return mutated_bytes(random, [text.encode() for text in corpus]).decode(errors="replace")


def mutated_value(random, value):
    """A copy in which one part, at any depth, is gone, repeated or replaced."""
    if not value or not isinstance(value, dict | list) or random.random() < 0.08:
        if isinstance(value, str) and random.random() < 0.7:
            return mutated_text(random, [value]) if random.random() < 0.5 else random.choice(ODD_TEXTS)
        alike = [odd for odd in ODD_VALUES if type(odd) is type(value)]
        return random.choice(alike if random.random() < 0.7 else ODD_VALUES)
    keys = list(value) if isinstance(value, dict) else range(len(value))
    (key,) = random.choices(keys, [len(str(value[key])) + 10 for key in keys])
    copy, roll = value.copy(), random.random()
    if roll < 0.08:
        del copy[key]
    elif roll < 0.16 and isinstance(value, list):
        copy.append(value[key])
    else:
        copy[key] = mutated_value(random, value[key])
    return copy
