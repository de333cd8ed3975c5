"""Numbers in sentences."""


def counted(count: int, noun: str, plural: str = "") -> str:
    """Such as "1 sample" or "1,200 samples"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
