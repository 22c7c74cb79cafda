import lmdb

from isobrew.frontends.caffe.data.databases import open_database
from isobrew.frontends.caffe.data.writing import new_database


def test_an_lmdb_outgrows_its_first_map_and_keeps_no_spare_room(tmp_path):
    (tmp_path / "données 猫").mkdir()
    folder, records = tmp_path / "données 猫" / "db", [(b"%02d" % i, bytes([i]) * 2**20) for i in range(12)]
    with new_database(str(folder), "LMDB") as put:
        for record in records:
            put(*record)
    assert (folder / "data.mdb").stat().st_size < 13 * 2**20
    assert open_database(str(folder), "LMDB").read(0, 12) == records
    with lmdb.open(str(folder), map_size=2**25, create=False) as database, database.begin(write=True) as transaction:
        assert transaction.put(b"more", b"records")
