"""Ops on text."""

import numpy as np
from nodes import case

WORDS = np.array(["Monday", "the", "ÉTÉ", "", "a b  c ", "x,y,,z"], object)
GRAMS = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF"}
POOL = {"pool_strings": ["the", "Monday", "the"], "ngram_counts": [0, 1], "ngram_indexes": [1, 0]}

CASES = [
    case("Constant", value_string="é", expect=lambda: np.array("é", object)),
    case("Constant", value_strings=["a", "bc"]),
    case("RegexFullMatch", WORDS, pattern=r"\pL{3}"),
    case("StringConcat", WORDS, WORDS[:2, None]),
    case(
        "StringNormalizer",
        WORDS[:3],
        case_change_action="LOWER",
        expect=np.vectorize(str.lower, "O"),
    ),
    case(
        "StringNormalizer",
        WORDS[None, :2],
        stopwords=["THE"],
        locale="C",
        expect=lambda x: x[:, :1],
    ),
    case("StringNormalizer", WORDS[:2], stopwords=["THE"], is_case_sensitive=1, expect=lambda x: x),
    case("StringSplit", WORDS, outputs=2),
    case("StringSplit", WORDS, outputs=2, delimiter=",", maxsplit=2),
    case("TfIdfVectorizer", WORDS, **GRAMS, **POOL),
]
