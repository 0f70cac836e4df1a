import codecs
import textwrap
import unicodedata

from common import text
from common.options import InputError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bert as script

LINES = text.DIALOGUE.read_text(encoding="utf-8").splitlines()
TOKENIZER = text.WordTokenizer(LINES)
PAIRS = text.Pairs(LINES, TOKENIZER, 32)


def test_words_are_numbered_by_how_common_they_are():
    tokenizer = text.WordTokenizer(["The café, the 中文!", "the CAFE"])
    assert list(tokenizer.vocabulary) == [*text.SPECIAL, "the", "cafe", "!", ",", "中", "文"]
    assert list(tokenizer.encode(["Café? The"])) == [[6, 1, 5]]


@given(seed=st.integers(0, 2**32))
def test_pairs(seed):
    batch, pieces = PAIRS.batch(np.random.default_rng(seed), 2), [p.tolist() for p in PAIRS.pieces]
    for tokens, segments, present, positions, labels, is_random in zip(*batch, strict=True):
        tokens[positions[labels >= 0]] = labels[labels >= 0]
        a, b = (tokens[present & (segments == side)].tolist() for side in (0, 1))
        assert (a[0], a[-1], b[-1]) == (PAIRS.first, PAIRS.separator, PAIRS.separator)
        assert (pieces.index(b[:-1]) != pieces.index(a[1:-1]) + 1) == is_random
        assert np.sum(labels >= len(text.SPECIAL)) == round(0.15 * (present.sum() - 3))


def test_typed_special_tokens_stay_text():
    pairs = text.Pairs(["the [MASK] is late , is it"] * 3, TOKENIZER, 32)
    assert pairs.mask not in pairs.pieces[0]


SENTENCES = ["The café by the harbour opens at six.", 'She said: "Not today!"', "Why not?"]
CLEAN = "\n".join(SENTENCES)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.replace("\n", "  \r\n\r\n").encode(),
        unicodedata.normalize("NFD", CLEAN).replace(" ", "\N{NO-BREAK SPACE}").encode(),
        textwrap.fill(CLEAN, 12).encode(),
        CLEAN.replace("\n", " ").encode(),
    ],
    ids=["windows", "mac", "wrapped", "one line"],
)
def test_text_as_people_save_it(tmp_path, saved):
    (tmp_path / "text").write_bytes(saved)
    assert text.read_sentences(tmp_path / "text", "utf-8-sig") == SENTENCES


# Sentences are separated by | where a space follows, and by ^ where none does.
SCRIPTS = {
    "english": 'It is 3.5 m; see a.b/c?d.|(He said "no.")|Well…|[Really?!]|Yes.',
    "german": "„Komm her.“|»Nein!«|\u201aDoch.\u2018|Er ging.|»Halt.«",
    "french": "« Viens ici. »|Il part.|« Pourquoi ? »|Fin.",
    "hindi": "यह घर है।|“वह आया।”|ठीक है।^राम॥|बस",
    "arabic and urdu": "كيف حالك؟|یہ گھر ہے\u06d4|نعم.",
    "armenian": "Բարև\u0589|Լավ եմ\u0589",
    "amharic": "ሰላም ነው።^እንዴት ነህ፧|ደህና",
    "burmese": "မင်္ဂလာပါ။|နေကောင်းလား။",
    "tibetan": "བཀྲ་ཤིས།|བདེ་ལེགས།",
    "greek": "Πώς είσαι\u037e|Καλά.",
    "chinese": "他来了。^“你好\uff01”^真的\uff1f\uff01^好",
    "japanese": "「行こう。」^値は\uff13\uff0e\uff15だ\uff0e^はい｡^終",
}


@pytest.mark.parametrize("marked", SCRIPTS.values(), ids=SCRIPTS)
def test_sentences_of_other_scripts(tmp_path, marked):
    (tmp_path / "text").write_text(marked.replace("|", " ").replace("^", ""), encoding="utf-8")
    expected = unicodedata.normalize("NFC", marked).replace("^", "|").split("|")
    assert text.read_sentences(tmp_path / "text", "utf-8") == expected


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.encode("cp1252"), "--encoding"),
        ("a b".encode("utf-16-le"), "utf-16"),
        (b"", "0 sent"),
    ],
)
def test_bad_text(tmp_path, saved, message):
    (tmp_path / "text").write_bytes(saved)
    with pytest.raises(InputError, match=message):
        script.main([f"--text={tmp_path}/text", f"--model={tmp_path}"])
