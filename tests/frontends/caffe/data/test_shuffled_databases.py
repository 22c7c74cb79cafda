"""`shuffle` in data_param."""

import lmdb
import numpy as np
import pytest
from data_support import noise, source_net, take, write_database

from isobrew.errors import InputError
from isobrew.frontends.caffe.data.databases import open_database
from isobrew.ir import random

BACKENDS = pytest.mark.parametrize("backend", ["LMDB", "LEVELDB"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@BACKENDS
def test_each_epoch_is_a_new_permutation_that_any_batch_can_be_sought_in(backend):
    images = noise(50, 1, 9, 10)
    settings = write_database(images, backend) + " shuffle: true batch_size: 15"
    x, labels = take(source_net("Data", settings), 10)
    epochs = labels.reshape(3, 50)
    assert (np.sort(epochs) == np.arange(50)).all()
    assert len({tuple(order) for order in (*epochs, range(50))}) == 4
    assert np.array_equal(x, images[labels.astype(int)])
    net = source_net("Data", settings)
    net.seek(6)
    assert np.array_equal(take(net, 2)[1], labels[90:120])
    assert not np.array_equal(take(source_net("Data", settings, seed=2))[1], labels[:15])


@BACKENDS
def test_rand_skip_starts_inside_the_shuffled_order(backend):
    settings = write_database(noise(20, 1, 2, 2), backend) + " shuffle: true batch_size: 20"
    whole = take(source_net("Data", settings), 2)[1].tolist()
    skipped = take(source_net("Data", settings + " rand_skip: 20"))[1].tolist()
    assert any(skipped == whole[start : start + 20] for start in range(1, 20))


def test_every_position_of_a_deep_tree_is_found():
    items = [(b"%06d" % k + b"-" * 400, bytes([k % 251]) * (9000 if k % 7 == 0 else k % 50)) for k in range(900)]
    with lmdb.open("db", map_size=1 << 25, sync=False) as database:
        with database.begin(write=True) as transaction:
            transaction.cursor().putmulti(items)
        assert database.stat()["depth"] > 2 or database.stat()["psize"] > 4096
    order = np.random.default_rng(0).permutation(900).tolist()
    assert open_database("db", "LMDB").read_at(order) == [items[k] for k in order]


@BACKENDS
def test_an_empty_database_is_named(backend):
    with pytest.raises(InputError, match="db: the database is empty"):
        source_net("Data", write_database([], backend) + " shuffle: true batch_size: 1")


def test_a_page_of_zeros_is_found_at_the_start():
    settings = write_database(noise(900, 1, 9, 10)) + " shuffle: true batch_size: 1"
    with open("db/data.mdb", "r+b") as file:
        file.seek(2**16)
        file.write(bytes(2**14))
    with pytest.raises(InputError, match=r"damaged: page \d+ is all zeros"):
        source_net("Data", settings)


def test_random_words_do_not_depend_on_their_blocks(monkeypatch):
    whole = random.host_words(1, 2, 3, 100)
    monkeypatch.setattr(random, "HOST_BLOCK", 7)
    assert np.array_equal(random.host_words(1, 2, 3, 100), whole)
