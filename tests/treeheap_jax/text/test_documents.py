"""What a document is, and its tokens under every tokenizer."""

import csv
import gzip
import json
from collections import Counter

import numpy as np
import pytest
import tokenizers

from treeheap_jax.data.corpus import HELDOUT, SEALED, UNSEALED
from treeheap_jax.data.events import HIDDEN
from treeheap_jax.errors import InputError
from treeheap_jax.text import document_tokens, documents, lines, load_corpus
from treeheap_jax.text.document_tokens import decode_document, encode_document
from treeheap_jax.text.documents import DocumentSource, passages_of
from treeheap_jax.text.gaps import GapEncoder, with_gap
from treeheap_jax.text.tokenizer import list_words, load_tokenizer
from treeheap_jax.text.verbatim import BYTES_MODEL, list_characters

AWKWARD = "  two  spaces\tand a tab \n\n\nthe théme the\u0301me 你好 \U0001f600 ▁ <unk> </s>\x00\r\x1b end"
HEADING = "^ = [^=].* = $"
ARTICLES = " \n = One = \n \n a b <unk> \n = No heading = \n \n = = Part = = \n \n = Two = \n \n c d \n \n"


def read(path, text=None, **settings):
    if text is not None:
        path.write_bytes(text.encode())
    return ["".join(passages) for _, passages in DocumentSource([path], **settings).each(Counter())]


def ids_of(tokenizer, text):
    return [i for passage in encode_document(tokenizer, passages_of(text)) for i in passage.ids.tolist()]


@pytest.fixture
def short_passages(monkeypatch):
    for module in (documents, document_tokens):
        monkeypatch.setattr(module, "PASSAGE_CHARACTERS", 24)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"documents": "files"}, ["\na b\n c\n\n \n# d\ne"]),
        ({"documents": "records"}, ["a b", " c", "# d", "e"]),
        ({"documents": "blank_lines"}, ["a b\n c\n", "# d\ne"]),
        ({"document_start": "^#|c$"}, ["\na b\n", " c\n\n \n", "# d\ne"]),
        ({"documents": "blank_lines", "document_start": "^#|c$"}, ["\na b\n c\n\n \n", "# d\ne"]),
        ({"documents": "files", "max_lines": 3}, ["\na b\n c\n"]),
    ],
)
def test_a_rule_finds_the_same_documents_however_the_file_was_saved(tmp_path, settings, expected):
    text = "\na b\n c\n\n \n# d\ne"
    assert read(tmp_path / "clean.txt", text, **settings) == expected
    (tmp_path / "saved.txt.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    assert read(tmp_path / "saved.txt.gz", **settings) == expected


def test_no_document_spans_two_files_and_a_record_keeps_its_line_breaks(tmp_path):
    texts = ["one\n\ntwo\n", "", "three"]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    with (tmp_path / "b.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    assert read(tmp_path, documents="records", column="text") == ["one\n\ntwo\n", "three"] * 2
    assert read(tmp_path, documents="files", column="text") == ["one\n\ntwo\n\nthree\n"] * 2
    assert read(tmp_path, document_start="never", column="text") == ["one\n\ntwo\n\nthree\n"] * 2


@pytest.mark.parametrize("kind", ["files", "records", "blank_lines"])
def test_a_line_past_the_limit_for_lines_is_one_document(tmp_path, monkeypatch, short_passages, kind):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 100)
    text = " ".join(f"word{number}" for number in range(200))
    assert read(tmp_path / "long.txt", text, documents=kind) == [text]
    words = load_tokenizer(list_words([text]))
    assert decode_document(words, ids_of(words, text)) == f"{text}\n"


def test_words_have_an_end_mark_for_every_line_and_the_splits_go_by_document(tmp_path):
    (path := tmp_path / "wiki.txt").write_text(ARTICLES * 10)
    source = DocumentSource([path], documents="blank_lines", document_start=HEADING)
    corpus, _, facts = load_corpus(source, tmp_path / "cache", "words", score_repeats=True)
    assert (facts["documents"], facts["tokens"]) == (20, 10 * (len(ARTICLES.split()) + ARTICLES.count("\n")))
    assert (corpus.tokens == corpus.pieces).sum() == 10 * ARTICLES.count("\n")
    assert corpus.sizes.sum(0).tolist() == [10 * len(ARTICLES), 0]
    assert (corpus.lines_of(HELDOUT).tolist(), corpus.lines_of(SEALED).tolist()) == ([0, 10], [5, 15])
    assert len(read(path, document_start=HEADING)) == 30


def test_counting_sees_training_documents_alone_in_bounded_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("treeheap_jax.data.corpus._CHUNK_TOKENS", 8)
    (path := tmp_path / "text.txt").write_text("\n\n".join(f"w{number}\n" * 15 for number in range(10)))
    corpus, words, _ = load_corpus(DocumentSource([path], documents="blank_lines"), tmp_path, "words")
    chunks = list(corpus.in_passages().chunks(UNSEALED))
    assert max(len(chunk.tokens) for chunk in chunks) <= 8
    assert Counter(words.pieces[i] for chunk in chunks for i in chunk.tokens) == {
        f"w{n}": 15 for n in UNSEALED
    }
    assert corpus.sizes[0].tolist() == [45, 30]  # The dev document's word is unknown.


@pytest.mark.parametrize("model", [list_characters([AWKWARD]), BYTES_MODEL], ids=["chars", "bytes"])
def test_characters_and_bytes_keep_the_text_exactly(model, short_passages):
    tokenizer = load_tokenizer(model)
    ids = ids_of(tokenizer, AWKWARD)
    assert len(ids) == len(AWKWARD.encode() if model == BYTES_MODEL else AWKWARD)
    assert decode_document(tokenizer, ids) == AWKWARD and tokenizer.unknown_id not in ids
    assert len({*tokenizer.pieces}) == len(tokenizer.pieces)
    assert all(piece.isprintable() and " " not in piece for piece in tokenizer.pieces)
    the, encoder = tokenizer.encode("the end"), GapEncoder(tokenizer, np.arange(len(tokenizer.pieces)))
    for place in range(len(the)):
        assert encoder.encode(with_gap(tokenizer, the, place)) == [*the[:place], HIDDEN, *the[place + 1 :]]
    assert encoder.encode_prompt("the ").ids == the[:4]


def test_a_character_that_training_lacks_is_unknown_and_its_bytes_are_counted():
    (passage,) = encode_document(load_tokenizer(list_characters(["ab\n"])), ["a你b\n"])
    assert (passage.unknown.tolist(), passage.bytes, passage.unknown_bytes) == (
        [False, True, False, False],
        6,
        3,
    )


def test_a_tokenizer_json_gives_the_ids_of_its_library_however_the_text_is_cut(
    tokenizer_json, short_passages
):
    library, ours = (
        tokenizers.Tokenizer.from_file(str(tokenizer_json)).compile(),
        load_tokenizer(tokenizer_json.read_bytes()),
    )
    text = f"the the\n\n\n the\n{AWKWARD}\n\n" * 9
    expected = library.encode(text, add_special_tokens=False).ids
    assert library.token_to_id("ĊĊ") in expected and ids_of(ours, text) == ours.encode(text) == expected
    assert decode_document(ours, expected) == text
    assert ours.pieces[library.token_to_id("Ġthe")] == "▁the" and len({*ours.pieces}) == len(ours.pieces)
    line = ours.encode("a the the")
    assert with_gap(ours, line, 1) == "a ____ the"
    assert GapEncoder(ours, np.arange(len(ours.pieces))).encode("a ____ the") == [line[0], HIDDEN, line[2]]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (b'{"bos_token": "<s>"}', "not a Hugging Face tokenizer.json"),
        (b"{", "not a Hugging Face tokenizer.json"),
        (b'{"tokenizer": "chars", "for', "damaged"),
        (b'{"tokenizer": "bytes", "format": 99}', "format"),
    ],
)
def test_a_wrong_tokenizer_file_is_refused(model, cause):
    with pytest.raises(InputError, match=cause):
        load_tokenizer(model)
