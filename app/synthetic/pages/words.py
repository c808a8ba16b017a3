"""Random filler text in office vocabulary. Names are random syllables."""

from collections.abc import Callable

from numpy.random import Generator

from app.synthetic.pages.random_utils import choose_item, draw_integer

_NOUNS_TEXT = """
    account address agreement amount annex applicant balance benefit branch carrier category claim clause
    contract copy cover credit damage date delivery department deposit description discount district
    employer estimate expense fee goods holder income injury interest invoice item labour licence limit
    member notice number office order party payment period place policy premium price property purpose
    quantity rate receipt record reference refund region repair report request section service status
    supplier tax term total transfer treatment type unit value vehicle witness
"""
_FUNCTION_WORDS_TEXT = """
    the the the of of and to in for with by is are was will be not any each this that our your under must
    may has been paid stated agreed received enclosed due within after before above following
"""
NOUNS = _NOUNS_TEXT.split()
_FUNCTION_WORDS = _FUNCTION_WORDS_TEXT.split()


def generate_label(rng: Generator) -> str:
    return " ".join(choose_item(rng, NOUNS) for _ in range(draw_integer(rng, 1, 3))).capitalize()


def generate_sentence(rng: Generator) -> str:
    words = (
        choose_item(rng, _FUNCTION_WORDS if rng.random() < 0.55 else NOUNS)
        for _ in range(draw_integer(rng, 7, 18))
    )
    return " ".join(words).capitalize() + "."


def generate_name(rng: Generator) -> str:
    def generate_word() -> str:
        syllables = (
            choose_item(rng, "bdfghklmnprstvz") + choose_item(rng, "aeiouy")
            for _ in range(draw_integer(rng, 2, 4))
        )
        return "".join(syllables).capitalize()

    return f"{generate_word()} {generate_word()}"


def generate_amount(rng: Generator) -> str:
    return f"{rng.uniform(100, 99_999):,.2f}"


def generate_date(rng: Generator) -> str:
    return f"{draw_integer(rng, 1, 28):02}.{draw_integer(rng, 1, 12):02}.{draw_integer(rng, 1950, 2030)}"


def generate_reference(rng: Generator) -> str:
    prefix = "".join(choose_item(rng, "ABCEHKMPRTX") for _ in range(2))
    return f"{prefix}-{draw_integer(rng, 10**7, 10**8 - 1)}"


def generate_address(rng: Generator) -> str:
    return f"{draw_integer(rng, 1, 240)} {generate_name(rng)} {choose_item(rng, ('Road', 'Street', 'Lane'))}"


TextGenerator = Callable[[Generator], str]
ENTRY_GENERATORS: tuple[TextGenerator, ...] = (
    generate_name,
    generate_amount,
    generate_date,
    generate_reference,
    generate_address,
)
