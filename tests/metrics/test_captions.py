import math
import random

import pytest

from jaxcap.errors import JaxcapError
from jaxcap.metrics.captions import CaptionScorer

REFERENCES = {
    7: ["A brown dog runs on the grass.", "The dog's running\r\nacross a lawn"],
    3: ["Two cats sleep on a red sofa."],
    9: ["A man rides a bike down the hill.", "Someone cycles downhill.", "A cyclist on a slope"],
}
CANDIDATES = {7: "a dog runs on the lawn", 3: "two cats sleep on a red sofa", 9: "a <unk> rides a horse"}


def test_a_perfect_caption_gets_the_top_scores():
    scores = CaptionScorer(REFERENCES).score(CANDIDATES)
    top = {"bleu1": 100, "bleu2": 100, "bleu3": 100, "bleu4": 100, "rouge_l": 100, "cider": 1000}
    assert scores.per_image[3] == pytest.approx(top)
    assert list(scores.overall) == list(top)


def test_bleu_has_the_brevity_penalty_of_the_closest_reference():
    references = {1: ["a b c d e f", "a b c d e f g h i j"], 2: ["k l m n o p"]}
    scores = CaptionScorer(references).score({1: "a b c d", 2: "k l m n"}).overall
    assert scores["bleu1"] == pytest.approx(100 * math.exp(1 - 12 / 8))


@pytest.mark.parametrize("seed", range(4))
def test_each_image_keeps_its_score_when_the_results_are_shuffled(seed):
    scorer = CaptionScorer(REFERENCES)
    shuffled = dict(random.Random(seed).sample(list(CANDIDATES.items()), len(CANDIDATES)))
    expected = scorer.score(CANDIDATES).per_image
    assert len({scores["cider"] for scores in expected.values()}) == 3
    assert scorer.score(shuffled).per_image == expected


def test_references_of_other_images_change_nothing():
    more = REFERENCES | {1: ["a dog runs on the grass"]}
    assert CaptionScorer(more).score(CANDIDATES) == CaptionScorer(REFERENCES).score(CANDIDATES)


def test_empty_captions_score_zero():
    scores = CaptionScorer(REFERENCES).score(dict.fromkeys(REFERENCES, ""))
    assert set(scores.overall.values()) == {0}


def test_one_image_scores_cider_zero_and_a_warning_says_why(logs):
    assert CaptionScorer(REFERENCES).score({3: CANDIDATES[3]}).overall["cider"] == 0
    assert "CIDEr is 0 for one image" in logs.text


def test_chinese_is_scored_by_character_and_without_meteor(logs):
    scorer = CaptionScorer({1: ["一只狗跑。"], 2: ["两个人走。"]}, "zh")
    scores = scorer.score({1: "一只猫跑", 2: "两个人走"}, meteor=True).overall
    assert scores["bleu1"] == pytest.approx(100 * 7 / 8)
    assert "meteor" not in scores
    assert "English only" in logs.text


@pytest.mark.parametrize(
    ("references", "candidates", "message"),
    [
        (REFERENCES, {}, "no captions"),
        (REFERENCES, {4: "a dog"}, "no reference: 4"),
        ({4: []}, {4: "a dog"}, "no reference: 4"),
        ({4: ["..."]}, {4: "a dog"}, "no words"),
    ],
)
def test_refusals(references, candidates, message):
    with pytest.raises(JaxcapError, match=message):
        CaptionScorer(references).score(candidates)
