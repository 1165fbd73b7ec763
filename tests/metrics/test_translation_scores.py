import importlib.util
import sys

import pytest
from sacrebleu.tokenizers import tokenizer_spm

from jaxcap.errors import JaxcapError
from jaxcap.metrics.translation import TranslationScorer, check_tokenizer

CHINESE = "两只小猫在Windows电脑旁边睡觉。"


@pytest.mark.parametrize(
    ("language", "reference", "tokenizer"),
    [
        *((language, CHINESE, "zh") for language in ("zh", "zho_Hans", "cmn", "Chinese", "tgt", "", None)),
        *((language, "猫が窓のそばで寝ている。", "char") for language in ("jpn", "ja-JP", "tgt")),
        *((language, "แมวนอนอยู่ข้างหน้าต่าง", "char") for language in ("tha", "")),
        *((language, "The sign by the door reads 出口 today.", "13a") for language in ("eng", "tgt")),
    ],
)
def test_the_tokeniser_follows_the_language_or_else_the_script(language, reference, tokenizer):
    scores = TranslationScorer([reference], language).score([reference[:-2]], signatures=True)
    assert f"tok:{tokenizer}|" in scores["bleu_signature"]
    assert scores["bleu"] > 50


def test_a_chosen_tokeniser_wins():
    scores = TranslationScorer([CHINESE], "zh", "intl").score([CHINESE], signatures=True)
    assert "tok:intl" in scores["bleu_signature"]


def test_an_unknown_tokeniser_is_refused():
    with pytest.raises(JaxcapError, match=r"--bleu_tokenizer=moses is unknown.*13a"):
        check_tokenizer("moses")


def test_a_tokeniser_without_its_extra_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "MeCab", None)
    with pytest.raises(JaxcapError, match=r"ja-mecab needs pip install 'sacrebleu\[ja\]'"):
        check_tokenizer("ja-mecab")


def test_a_tokeniser_without_its_model_is_refused(monkeypatch, tmp_path):
    def offline(*arguments):
        raise OSError("no network")

    monkeypatch.setattr(tokenizer_spm, "SACREBLEU_DIR", str(tmp_path))
    monkeypatch.setattr(tokenizer_spm, "download_file", offline)
    with pytest.raises(JaxcapError, match="flores200 needs a model"):
        check_tokenizer("flores200")


@pytest.mark.parametrize(
    "marked",
    [
        "The squi@@ rrel {} the well-kn@@ own hat.",
        "The squi ##rrel {} the well-kn ##own hat.",
        "▁The ▁squi rrel ▁{} ▁the ▁well - known ▁hat .",
        "The squirrel {} the well @-@ known hat.",
    ],
)
def test_text_that_is_cut_into_subwords_is_scored_as_its_words(marked):
    plain = "The squirrel {} the well-known hat."
    expected = TranslationScorer([plain.format("hides")], "en").score([plain.format("takes")])
    for reference, output in ((marked, marked), (plain, marked), (marked, plain)):
        scorer = TranslationScorer([reference.format("hides")], "en")
        assert scorer.score([output.format("takes")]) == expected
        assert scorer.per_sentence([output.format("takes")])[0][0] == pytest.approx(expected)


@pytest.mark.parametrize("language", ["ko", "Korean", None])
def test_korean_gets_sacrebleus_own_tokeniser_or_a_refusal_that_names_the_flag(language):
    references = ["개가 풀밭을 달린다."]
    if importlib.util.find_spec("mecab_ko"):
        assert "ko-mecab" in str(TranslationScorer(references, language).score(references, signatures=True))
    else:
        with pytest.raises(JaxcapError, match=r"sacrebleu\[ko\].*--bleu_tokenizer=char"):
            TranslationScorer(references, language)
    assert TranslationScorer(references, language, "char").score(references)["bleu"] == pytest.approx(100)
