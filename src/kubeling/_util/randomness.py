"""Random names and UIDs, which a seed can repeat."""

from __future__ import annotations

import random

# No vowels, nor digits that look like them, so that a generated name spells no word.
NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_LETTER_OF_BYTE = (NAME_ALPHABET * 10)[:256].encode()
_UUID_RANDOM_BITS = 0xFFFFFFFF_FFFF_0FFF_3FFF_FFFFFFFFFFFF
_UUID_VERSION_4 = 0x00000000_0000_4000_8000_000000000000


def uuid_of(bits: int) -> str:
    """The UUID of version 4 that has these 128 bits."""
    digits = (bits & _UUID_RANDOM_BITS | _UUID_VERSION_4).to_bytes(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


class Randomness(random.Random):
    """A generator for names, UIDs and choices. A seed repeats it, so it is never used for secrets."""

    # Each of these two saves 3% of a small create, against `uuid.UUID` and `choices`.
    def uid(self) -> str:
        return uuid_of(self.getrandbits(128))

    def suffix(self) -> str:
        return self.randbytes(5).translate(_LETTER_OF_BYTE).decode()
