import toy

import polyspan

TIBETAN = "ཁོང་ལྷ་སར་སྐྱེས།"


def test_unknown_script_gives_no_entity_and_is_counted(extractor):
    document = extractor(f"Ada was born in Oslo. Bo Li was born in {TIBETAN}")
    assert [entity.text for entity in document.entities] == ["Ada", "Oslo", "Bo Li"]
    assert document.extra == {"unreadable_words": 4}
    assert extractor(polyspan.Document("Ada.", extra=document.extra)).extra == {}


def test_an_unbroken_string_is_no_entity_and_leaves_its_neighbours(extractor):
    document = extractor(f"Ada was born in Oslo.\n\n{'Ab' * 200_000}\n\nIvo was born in Lima.")
    assert toy.get_triples(document) == {("Ada", "born_in", "Oslo"), ("Ivo", "born_in", "Lima")}
    assert len(document.entities) == 4


def test_a_corpus_run_reports_the_total(extractor, tmp_path):
    log, documents = toy.RecordingProgress(), [polyspan.Document(TIBETAN)] * 3
    summary = polyspan.extract(documents, tmp_path / "out.jsonl", model=extractor, progress=log)
    assert summary.unreadable_words == 12
    assert any("cannot spell" in note and "12" in note for note in log.notes)
