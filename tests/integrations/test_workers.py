import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
import toy

import polyspan

TEXTS = [document.text for document in toy.make_corpus(60, seed=4)]


def test_threads_share_an_extractor(fast_model):
    extractor = polyspan.load(fast_model)
    with ThreadPoolExecutor(8) as pool:
        actual = list(
            pool.map(lambda text_count: list(extractor.pipe(TEXTS[:text_count])), range(60))
        )
    expected = list(extractor.pipe(TEXTS))
    assert actual == [expected[:text_count] for text_count in range(60)]


def test_pickle_is_small_and_loads_the_model_once_per_process(extractor):
    pickled = pickle.dumps(extractor)
    assert len(pickled) < 5000 and pickle.loads(pickled).engine is pickle.loads(pickled).engine
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(extractor, TEXTS)) == list(extractor.pipe(TEXTS))


def test_unpickling_rejects_a_model_that_has_changed(model, fast_model, tmp_path):
    pickled = pickle.dumps(polyspan.load(shutil.copytree(model, tmp_path / "m")))
    shutil.copytree(fast_model, tmp_path / "m", dirs_exist_ok=True)
    with pytest.raises(polyspan.ModelError, match="not the model"):
        pickle.loads(pickled)


def test_models_with_one_backbone_share_its_tokenizer_and_table(extractor, fast_model):
    other = polyspan.load(fast_model)
    assert other._planner.get_tokenizer(None) is extractor._planner.get_tokenizer(None)
    assert other.engine._table is extractor.engine._table
