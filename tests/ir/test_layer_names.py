import random
import re

import pytest

from sdk.ir.layer_names import layer_title, short_name, short_names


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("conv/Relu;conv/Conv2D", "conv/Conv2D"),
        (
            "net/activation_1/Relu;net/batch_normalization/FusedBatchNormV3;net/conv_1/Conv2D",
            "net/conv_1/Conv2D",
        ),
        (
            "Transformer/encoderblock_11/MultiHeadDotProductAttention_1/query/MatMul",
            ".../MultiHeadDotProductAttention_1/query/MatMul",
        ),
        ("net/StatefulPartitionedCall/StatefulPartitionedCall/dense/MatMul", "net/dense/MatMul"),
        ("word_" * 30 + "last", "..._word_word_word_word_word_word_word_word_last"),
        ("", ""),
    ],
)
def test_a_long_name_is_cut_between_words(name, short):
    assert short_name(name) == short


def test_a_layer_is_not_named_after_the_stranger_whose_constant_it_shares():
    layers = [("CONV_2D", f"net/relu_{n}/Relu;net/conv_{n}/Conv2D;net/conv_9/Conv2D") for n in range(3)]
    assert short_names(layers) == [f"net/conv_{n}/Conv2D" for n in range(3)]


@pytest.mark.parametrize("seed", range(20))
def test_different_names_stay_different_and_keep_their_words_whole(seed):
    draw, words = random.Random(seed), ["encoder", "attention", "normalization", "Conv2D", "MatMul"]

    def path():
        return "/".join(
            "_".join(draw.choices(words, k=draw.randint(1, 3))) for _ in range(draw.randint(1, 6))
        )

    names = list(dict.fromkeys(";".join(path() for _ in range(draw.randint(1, 3))) for _ in range(100)))
    shortened = short_names(("CONV_2D", name) for name in names)
    assert len(set(shortened)) == len(names)
    assert {word for short in shortened for word in re.findall(r"[^\W_]+", short)} <= set(words)


@pytest.mark.parametrize("name", ["", "219", "front_end/1", "n4", "Identity_1", "StatefulPartitionedCall:0"])
def test_a_name_that_tells_nothing_comes_with_its_operator(name):
    assert layer_title("ADD", name) == f"ADD {name}".strip()
    assert layer_title("ADD", f"{name}/sum") == f"{name}/sum"
