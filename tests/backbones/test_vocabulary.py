"""The embeddings that ship with os2e. The test of their values downloads the real models."""

import pytest
import torch
from safetensors.numpy import load_file

from os2e.backbones import text, vocabulary
from os2e.backbones.files import VOCABULARIES, source_files
from os2e.backbones.settings import PROMPT
from os2e.backbones.sources import build_source
from os2e.backbones.vocabulary import TextClassifier, everyday_words
from os2e.errors import UserError
from os2e.pipeline.presets import load_settings


def test_each_shipped_table_has_every_built_in_name():
    names = everyday_words()
    tables = list(VOCABULARIES.glob("*.safetensors"))
    assert len(tables) == 2
    for table in tables:
        wanted = {vocabulary._key(PROMPT.format(name)) for name in names}
        assert set(load_file(table)["sentences"].tolist()) == wanted, "run `make vocabularies`"


@pytest.mark.parametrize("stream", load_settings().streams, ids=lambda stream: stream.name)
def test_the_default_networks_need_no_text_tower_for_their_vocabularies(stream, monkeypatch):
    try:
        files = source_files(stream.source)
    except UserError as error:
        pytest.skip(f"needs the model: {error}")
    names = everyday_words()[::300]
    afresh = text.TextTower(files).embed([PROMPT.format(name) for name in names])
    monkeypatch.delattr(text, "TextTower")
    shipped = TextClassifier(files).of_names(names)
    assert torch.cosine_similarity(shipped, afresh).min() > 0.9999
    source = build_source(stream.source)
    assert source.card.built_in_words and len(source.words()) == len(everyday_words())


def test_the_objects_are_found_by_name_or_id_and_other_classes_join_them(clip):
    settings = clip[0].model_copy(update={"classes": "objects"})
    card = build_source(settings, ["n01440764", "Goldfish", "hula_hoop"]).card
    assert card.concepts[1000:] == ["hula hoop"] and not card.built_in_words
    assert [card.concepts_by_name()[name] for name in ("n01440764", "goldfish")] == [0, 1]
