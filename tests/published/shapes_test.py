"""Shapes that depend on data, over batches that have one shape and select differently."""

import numpy as np
import pytest
from files import (
    assert_close,
    assert_gradients,
    assert_runs,
    build,
    normal,
    oracle,
    trainer_of,
    typed,
)

import benday

WEIGHT = normal(w=(6, 4))
SCORED = "h = MatMul(x, w) s = ReduceMax<keepdims=0>(h, one) wanted = Greater(s, limit)"
NUMBERS = typed("i8", one=[1], origin=0, unit=1, most=[3], first=[0])
BODY = "body = g (int64 i, bool go, float[N,4] now) => (bool more, float[M,4] next{}) {{ {} }}"


def batches(*limits):
    return [normal(x=(20, 6)) | typed("f4", limit=limit) for limit in limits]


CASES = {
    "rows by a mask": f"{SCORED} r = Compress<axis=0>(h, wanted) y = Softmax<axis=0>(r)",
    "two selections in a row": f"""{SCORED} r = Compress<axis=0>(h, wanted)
        above = Greater(r, limit)
        places = NonZero(above) tuples = Transpose(places) y = GatherND(r, tuples)""",
    "a range from a count": f"""{SCORED} c = Cast<to=7>(wanted) n = ReduceSum<keepdims=0>(c)
        rows = Range(origin, n, unit) y = Gather(h, rows)""",
    "a computed k": f"""{SCORED} c = Cast<to=7>(wanted) k = ReduceSum(c)
        sums = ReduceSum<keepdims=0>(h, one) y, where = TopK(sums, k)""",
    "distinct rows": f"""{SCORED} signs = Greater(h, limit) bits = Cast<to=7>(signs)
        u, firsts = Unique<axis=0, sorted=0>(bits) y = Gather(h, firsts)""",
    "boxes": """h = MatMul(x, w) boxes = Unsqueeze(h, first) t = Transpose<perm=[0,2,1]>(boxes)
        overlap = Constant<value_float=0.2>()
        kept = NonMaxSuppression(boxes, t, most, overlap, limit)
        y = GatherND(t, kept)""",
    "a selection in a branch": f"""{SCORED} top = ReduceMin<keepdims=0>(h) some = Less(top, limit)
        y = If(some) <then_branch = a () => (float[N,4] r) {{ r = Compress<axis=0>(h, wanted) }},
                      else_branch = b () => (float[N,4] r) {{ r = Neg(h) }}>""",
    "a loop that scans until it ends": "h = MatMul(x, w) yes = Constant<value=bool{1}>()"
    " last, y = Loop(, yes, h) <"
    + BODY.format(
        ", float[M,4] seen",
        """f = Constant<value_float=0.98>() next = Mul(now, f) seen = Sin(next)
        top = ReduceMax<keepdims=0>(next) bar = Abs(limit) more = Greater(top, bar)""",
    )
    + ">",
    "a loop whose state grows": "h = MatMul(x, w) yes = Constant<value=bool{1}>()"
    " y = Loop(most, yes, h) <"
    + BODY.format(
        "",
        """half = Tanh(now) next = Concat<axis=0>(half, h) top = ReduceMax<keepdims=0>(half)
        more = Greater(top, limit)""",
    )
    + ">",
}


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients(name):
    data = batches(0.31, 1.21, -0.11, 0.31)
    model = build(CASES[name], data[0], WEIGHT | NUMBERS)
    assert len({oracle(model, batch)["y"].shape for batch in data}) > 1
    assert_runs(model, *data)
    assert_gradients(model, data[0], "w", step=3e-4)


@pytest.mark.parametrize("name", ["rows by a mask", "two selections in a row", "boxes"])
def test_nothing_may_be_selected(name):
    data = batches(99, 0.31)
    model = build(CASES[name], data[0], WEIGHT | NUMBERS)
    assert oracle(model, data[0])["y"].size == 0
    assert_runs(model, *data)


def with_mean_loss():
    nodes = f"{SCORED} r = Compress<axis=0>(h, wanted) loss = ReduceMean<keepdims=0>(r)"
    return build(nodes, batches(0)[0], WEIGHT | NUMBERS, "loss", any_size=True)


def test_the_selection_follows_the_weights_as_they_train():
    (batch,), weight, counts = batches(0.31), WEIGHT["w"].copy(), set()
    trainer = trainer_of(with_mean_loss(), "loss", lr=5)
    for _ in range(4):
        rows = batch["x"][(batch["x"] @ weight).max(1) > 0.31]
        counts.add(len(rows))
        assert trainer.step(batch) == pytest.approx((rows @ weight).mean(), rel=1e-4)
        weight -= 5 * rows.mean(0)[:, None] / 4
    assert len(counts) > 1
    assert_close(trainer.parameters()["w"], weight)


def test_fit_evaluate_and_plan():
    (data,) = batches(-0.11)
    trainer = trainer_of(with_mean_loss(), "loss", lr=0.01)
    assert trainer.evaluate(data, 20, progress=False)["loss"] == pytest.approx(
        oracle(with_mean_loss(), data)["loss"], rel=1e-5
    )
    history = trainer.fit(data, 8, epochs=3, progress=False)
    assert history[-1]["loss"] < history[0]["loss"]
    assert trainer.plan(data).arena_bytes > 0


def test_parts_that_would_differ_in_shape_are_refused():
    (batch,) = batches(0.31)
    model = build(f"{CASES['a range from a count']}", batch, WEIGHT | NUMBERS, any_size=True)
    with pytest.raises(benday.Error, match="must be known"):
        trainer_of(model, accumulate=2).step(batch | normal(labels=(20, 4)))


def test_a_frozen_weight_keeps_one_form_for_all_stages():
    nodes = """h = MatMul(x, w) s = ReduceMax<keepdims=0>(h, one) wanted = Greater(s, limit)
        r = Compress<axis=0>(h, wanted) y = Gemm<transB=1>(r, w)"""
    data = [normal(x=(20, 256)) | typed("f4", limit=limit) for limit in (11, 12, 11)]
    assert_runs(build(nodes, data[0], normal(w=(256, 320)) | NUMBERS), *data, devices=["cpu"])


def test_a_loop_that_never_ends_is_refused():
    body = BODY.format("", "next = Identity(now) more = Identity(go)")
    (batch,) = batches(0)
    nodes = f"h = MatMul(x, w) yes = Constant<value=bool{{1}}>() y = Loop(, yes, h) <{body}>"
    with pytest.raises(benday.Error, match="does not end"):
        benday.Runner(build(nodes, batch, WEIGHT)).run(batch)


def test_words_of_texts():
    nodes = """lower = StringNormalizer<case_change_action="LOWER", stopwords=["the"],
            locale="C.UTF-8">(x)
        words = ms.Tokenizer<mark=0, mincharnum=2, pad_value="#", tokenexp="[a-zé]+">(lower)
        y = TfIdfVectorizer<mode="TFIDF", min_gram_length=1, max_gram_length=2, max_skip_count=0,
            ngram_counts=[0,3], ngram_indexes=[0,1,2,3], weights=[1.0,2.0,3.0,4.0],
            pool_strings=["red", "café", "door", "red", "door"]>(words)
        parts = ms.Tokenizer<mark=0, mincharnum=1, pad_value="", separators=[" ", ","]>(x)"""
    data = [
        typed(object, x=["A RED door, red", "The", "CAFÉ"]),
        typed(object, x=["door", "", "x y"]),
    ]
    assert_runs(build(nodes, data[0], outputs="y words parts"), *data)


def test_strings_outlive_the_run_that_made_them():
    texts = typed(object, x=["left " * 9, ""])
    runner = benday.Runner(build("y = StringConcat(x, x)", texts))
    first = runner.run({"x": ["ü", "b"]})["y"]
    assert runner.run({"x": np.array(["c", "d"])})["y"].tolist() == ["cc", "dd"]
    assert first.tolist() == ["üü", "bb"]
    with pytest.raises(benday.Error, match="expects string"):
        runner.run({"x": [1, 2]})


@pytest.mark.parametrize("nodes", ["y = Add(x, x)", "y = Cast<to=7>(x)", "y = BitCast<to=7>(x)"])
def test_strings_are_no_numbers(nodes):
    texts = typed(object, x=["1", "2"])
    with pytest.raises(benday.Error, match="not strings"):
        benday.Runner(build(nodes, texts)).run(texts)
